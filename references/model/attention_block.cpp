#include <algorithm>
#include <cmath>

#include "references/aten.hpp"
#include "references/model/layer.hpp"

namespace gdncheck::references {
namespace {

/// This rank's heads, [rows, heads, width].
struct Heads {
  at::Tensor q, gate, k, v;
};

Heads project(const Layer& layer, const at::Tensor& x) {
  const ModelConfig& config = layer.rank.config;
  const Communicator& tp = layer.rank.groups.tp;
  const std::int64_t group = config.query_heads / config.kv_heads;
  const std::int64_t sharers = std::max<std::int64_t>(tp.size / config.kv_heads, 1);

  // With fewer kv heads than ranks, a shard of linear_qkv is not a whole group of heads.
  at::Tensor fused = layer.linear(x, "self_attention.linear_qkv.weight");
  if (sharers > 1) fused = join_over(tp, fused, 1, "attention.qkv");
  fused = fused.unflatten(1, {-1, 2 * group + 2, config.head_dim});
  if (sharers > 1) fused = fused.narrow(1, tp.rank / sharers, 1);

  const auto parts = fused.split_with_sizes({group, group, 1, 1}, 2);
  const Span own = share(group, tp.rank % sharers, sharers);
  const auto queries = [&](const at::Tensor& y) { return y.narrow(2, own.start, own.length).flatten(1, 2); };
  return {queries(parts[0]), queries(parts[1]), parts[2].squeeze(2), parts[3].squeeze(2)};
}

/// Under context parallelism each run of this rank's queries attends to its sequence's keys up to its end.
void attend_across_shards(const Rank& rank, AttentionArgs& args) {
  const Offsets bounds = std::exchange(args.offsets, {0});
  require_offsets(bounds, token_count(rank.job));
  const std::vector<std::int64_t> rows = index_values(rank.context_rows);
  std::vector<std::int64_t> key_rows;
  args.key_offsets = {0};
  for (std::size_t i = 0; i < rows.size() && rows[i] < bounds.back(); ++i) {
    const auto end = std::ranges::upper_bound(bounds, rows[i]);
    if (i + 1 < rows.size() && rows[i + 1] == rows[i] + 1 && rows[i + 1] < *end) continue;
    for (std::int64_t key = *(end - 1); key <= rows[i]; ++key) key_rows.push_back(key);
    args.offsets.push_back(static_cast<std::int64_t>(i) + 1);
    args.key_offsets.push_back(std::ssize(key_rows));
  }
  const auto keys = rank.all_rows(at::stack({args.k, args.v}, 1), "context.keys")
                        .index_select(0, index_tensor(key_rows, rank.job.device))
                        .unbind(1);
  args.k = keys[0];
  args.v = keys[1];
}

}  // namespace

at::Tensor attention_block(Layer& layer, const at::Tensor& x) {
  const Rank& rank = layer.rank;
  const ModelConfig& config = rank.config;
  const PackedBatch& batch = rank.job.batch;
  const Communicator& tp = rank.groups.tp;
  const auto tap = [&](const char* name, const at::Tensor& y, std::int64_t heads) {
    return layer.tap(Taps::stages,
                     {name, y, rank.context_rows, tp.rank * heads / tp.size, heads, heads < tp.size});
  };
  const auto turned = [&](const at::Tensor& y, const char* norm) {
    return rank.ops.rotary(rank.ops.rms_norm(y, layer.weights[norm], config.epsilon), layer.angles);
  };

  const Heads heads = project(layer, x);
  AttentionArgs args{
      .q = tap("attention.q", turned(heads.q, "self_attention.q_layernorm.weight"), config.query_heads),
      .k = tap("attention.k", turned(heads.k, "self_attention.k_layernorm.weight"), config.kv_heads),
      .v = tap("attention.v", heads.v, config.kv_heads),
      .offsets = batch.attention_offsets.empty() ? batch.offsets : batch.attention_offsets,
      .scale = 1 / std::sqrt(config.head_dim)};
  if (rank.groups.cp.size > 1) attend_across_shards(rank, args);
  const at::Tensor attended = tap("attention", rank.ops.attention(args), config.query_heads);
  return layer.linear(rank.ops.attention_gate(attended, heads.gate).flatten(1),
                      "self_attention.linear_proj.weight");
}

at::Tensor rotary_angles(const Rank& rank) {
  const ModelConfig& config = rank.config;
  const std::int64_t pairs = config.rotary_dim / 2;
  std::vector<std::int64_t> axes;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    axes.push_back(pair < 3 * config.mrope_sections[pair % 3] ? pair % 3 : 0);
  }
  const at::Tensor positions =
      rank.precision.widen(rank.select(rank.job.batch.positions.expand({3, -1}).t(), rank.context_rows));
  return positions.index_select(1, index_tensor(axes, rank.job.device)) *
         rotary_frequencies(config.rope_theta, pairs).to(positions.options());
}

at::Tensor rotary_frequencies(double theta, std::int64_t pairs) {
  return (at::arange(pairs, at::kDouble) * (-std::log(theta) / static_cast<double>(pairs))).exp();
}

}  // namespace gdncheck::references
