#include "references/model/layer.hpp"

#include "references/aten.hpp"
#include "references/model/mixer.hpp"

namespace gdncheck::references {

at::Tensor Layer::tap(Taps level, Fragment fragment) {
  at::Tensor value = fragment.value;
  if (rank.job.taps < level) return value;
  if (value.requires_grad()) value.retain_grad();
  fragment.name = "layers." + std::to_string(index) + "." + fragment.name;
  taps.push_back(std::move(fragment));
  return value;
}

at::Tensor decoder_layer(Layer& layer, const at::Tensor& x) {
  const Rank& rank = layer.rank;
  const auto add_branch = [&](const at::Tensor& stream, const std::string& name, const std::string& norm,
                              const auto& block) {
    const at::Tensor normed = rank.ops.rms_norm(stream, layer.weights[norm], rank.config.epsilon);
    const at::Tensor branch = rank.leave(block(layer, rank.enter(normed, name + ".input")), name + ".output");
    if (rank.reports_stream()) layer.tap(Taps::layers, {name, branch, rank.stream_rows});
    return rank.precision.store(stream + branch);
  };
  const at::Tensor mixed =
      rank.config.layer_types[layer.index] == LayerType::linear_attention
          ? add_branch(x, "mixer", "self_attention.in_proj.layer_norm_weight", gdn_block)
          : add_branch(x, "mixer", "self_attention.linear_qkv.layer_norm_weight", attention_block);
  return add_branch(mixed, "mlp",
                    rank.config.moe ? "pre_mlp_layernorm.weight" : "mlp.linear_fc1.layer_norm_weight",
                    mlp_block);
}

at::Tensor gdn_block(Layer& layer, const at::Tensor& x) {
  const Rank& rank = layer.rank;
  const ModelConfig& config = rank.config;
  const Communicator& tp = rank.groups.tp;
  const Communicator& cp = rank.groups.cp;
  const std::int64_t heads = config.value_heads / tp.size;
  const std::int64_t keys = config.key_heads / tp.size * config.key_dim;
  const std::int64_t values = heads * config.value_dim;

  // The recurrence needs whole sequences, so context shards trade rows for heads around it.
  const auto parts =
      rank.rows_to_heads(layer.linear(x, "self_attention.in_proj.weight"),
                         {keys, keys, values, values, heads, heads})
          .split_with_sizes(
              {(2 * keys + values) / cp.size, values / cp.size, heads / cp.size, heads / cp.size}, 1);
  const auto own = [&](const std::string& name, const std::vector<std::int64_t>& sections) {
    return share_of_sections(layer.weights["self_attention." + name], 0, sections, cp.rank, cp.size);
  };
  const auto tap = [&](std::string_view stage, const at::Tensor& y) {
    const std::int64_t first = (tp.rank * cp.size + cp.rank) * y.size(1);
    return layer.tap(Taps::stages, {std::string(stage), y, {}, first, y.size(1) * tp.size * cp.size});
  };
  const at::Tensor y = gdn_mixer({.qkv = parts[0],
                                  .z = parts[1].unflatten(1, {-1, config.value_dim}),
                                  .b = parts[2],
                                  .a = parts[3],
                                  .conv_weight = own("conv1d.weight", {keys, keys, values}).squeeze(1),
                                  .a_log = own("A_log", {heads}),
                                  .dt_bias = own("dt_bias", {heads}),
                                  .norm_weight = layer.weights["self_attention.out_norm.weight"],
                                  .key_dim = config.key_dim,
                                  .epsilon = config.epsilon,
                                  .offsets = rank.job.batch.offsets,
                                  .conv_offsets = rank.job.batch.conv_offsets},
                                 rank.ops, tap);
  return layer.linear(rank.heads_to_rows(y.flatten(1)), "self_attention.out_proj.weight");
}

}  // namespace gdncheck::references
