#include "references/model/parameters.hpp"

#include <functional>
#include <numeric>

namespace gdncheck::references {
namespace {

using Shape = std::vector<std::int64_t>;

/// Appends parameters under a prefix, each a copy of `base` with its own name, shape and role.
struct Lister {
  std::vector<Parameter>& list;
  Parameter base;

  [[nodiscard]] Lister under(const std::string& prefix) const {
    Lister inner = *this;
    inner.base.name += prefix;
    return inner;
  }

  Parameter& add(const std::string& name, const Shape& shape, Role role = Role::projection) const {
    Parameter& parameter = list.emplace_back(base);
    parameter.name += name;
    parameter.shape = shape;
    parameter.role = role;
    parameter.fan_in = shape.back();
    return parameter;
  }

  void add_biased(const std::string& name, const Shape& shape, Role role = Role::projection) const {
    Parameter& weight = add(name + ".weight", shape, role);
    weight.fan_in = weight.elements() / shape.front();
    add(name + ".bias", {shape.front()}, Role::bias);
  }
};

void list_gdn(const ModelConfig& c, Lister gdn) {
  gdn.base.is_gdn = true;
  const std::int64_t values = c.value_heads * c.value_dim;
  const bool is_next = c.family == Family::qwen3_next;
  if (is_next) {
    gdn.add("in_proj_qkvz.weight", {c.conv_channels() + values, c.hidden});
    gdn.add("in_proj_ba.weight", {2 * c.value_heads, c.hidden});
  } else {
    gdn.add("in_proj_qkv.weight", {c.conv_channels(), c.hidden});
    gdn.add("in_proj_z.weight", {values, c.hidden});
    gdn.add("in_proj_b.weight", {c.value_heads, c.hidden});
    gdn.add("in_proj_a.weight", {c.value_heads, c.hidden});
  }
  gdn.add("conv1d.weight", {c.conv_channels(), 1, c.conv_width}, Role::conv);
  gdn.add("A_log", {c.value_heads}, Role::a_log).kept_in_f32 = !is_next;
  gdn.add("dt_bias", {c.value_heads}, Role::dt_bias);
  gdn.add("norm.weight", {c.value_dim}, Role::gain).kept_in_f32 = !is_next;
  gdn.add("out_proj.weight", {c.hidden, values}, Role::output_projection);
}

void list_attention(const ModelConfig& c, const Lister& attention) {
  attention.add("q_proj.weight", {2 * c.query_heads * c.head_dim, c.hidden});
  attention.add("k_proj.weight", {c.kv_heads * c.head_dim, c.hidden});
  attention.add("v_proj.weight", {c.kv_heads * c.head_dim, c.hidden});
  attention.add("q_norm.weight", {c.head_dim}, Role::centred_gain);
  attention.add("k_norm.weight", {c.head_dim}, Role::centred_gain);
  attention.add("o_proj.weight", {c.hidden, c.query_heads * c.head_dim}, Role::output_projection);
}

void list_mlp(std::int64_t hidden, std::int64_t width, const Lister& mlp) {
  mlp.add("gate_proj.weight", {width, hidden});
  mlp.add("up_proj.weight", {width, hidden});
  mlp.add("down_proj.weight", {hidden, width}, Role::output_projection);
}

void list_moe(std::int64_t hidden, const MoeConfig& moe, const Lister& mlp) {
  mlp.add("gate.weight", {moe.experts, hidden});
  mlp.add("experts.gate_up_proj", {moe.experts, 2 * moe.width, hidden});
  mlp.add("experts.down_proj", {moe.experts, hidden, moe.width}, Role::output_projection);
  list_mlp(hidden, moe.shared_width, mlp.under("shared_expert."));
  mlp.add("shared_expert_gate.weight", {1, hidden});
}

void list_layer(const ModelConfig& c, const Lister& layer) {
  layer.add("input_layernorm.weight", {c.hidden}, Role::centred_gain);
  if (c.layer_types[layer.base.layer] == LayerType::linear_attention) {
    list_gdn(c, layer.under("linear_attn."));
  } else {
    list_attention(c, layer.under("self_attn."));
  }
  layer.add("post_attention_layernorm.weight", {c.hidden}, Role::centred_gain);
  if (c.moe) {
    list_moe(c.hidden, *c.moe, layer.under("mlp."));
  } else {
    list_mlp(c.hidden, c.intermediate, layer.under("mlp."));
  }
}

void list_vision(const VisionConfig& v, std::int64_t out_width, const Lister& tower) {
  tower.add_biased("patch_embed.proj", {v.hidden, v.channels, v.temporal_patch, v.patch, v.patch});
  tower.add("pos_embed.weight", {v.position_side * v.position_side, v.hidden}, Role::embedding);
  for (std::int64_t index = 0; index < v.depth; ++index) {
    const Lister block = tower.under("blocks." + std::to_string(index) + ".");
    block.add_biased("norm1", {v.hidden}, Role::gain);
    block.add_biased("attn.qkv", {3 * v.hidden, v.hidden});
    block.add_biased("attn.proj", {v.hidden, v.hidden}, Role::output_projection);
    block.add_biased("norm2", {v.hidden}, Role::gain);
    block.add_biased("mlp.linear_fc1", {v.intermediate, v.hidden});
    block.add_biased("mlp.linear_fc2", {v.hidden, v.intermediate}, Role::output_projection);
  }
  Lister merger = tower.under("merger.");
  merger.base.part = Part::projection;
  const std::int64_t joined = v.hidden * v.merge * v.merge;
  merger.add_biased("norm", {v.hidden}, Role::gain);
  merger.add_biased("linear_fc1", {joined, joined});
  merger.add_biased("linear_fc2", {out_width, joined});
}

}  // namespace

std::int64_t Parameter::elements() const {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::vector<Parameter> parameters(const ModelConfig& config) {
  std::vector<Parameter> list;
  if (config.vision) {
    list_vision(*config.vision, config.hidden, {list, {.name = kVisionPrefix, .part = Part::vision}});
  }
  const Lister text{list, {.name = text_prefix(config)}};
  text.add("embed_tokens.weight", {config.vocabulary, config.hidden}, Role::embedding);
  for (std::int64_t layer = 0; layer < config.layers(); ++layer) {
    list_layer(config, {list, {.name = layer_prefix(config, layer), .layer = layer}});
  }
  text.add("norm.weight", {config.hidden}, Role::centred_gain);
  if (!config.tied_embeddings) Lister{list, {}}.add("lm_head.weight", {config.vocabulary, config.hidden});
  return list;
}

std::int64_t parameter_elements(const ModelConfig& config) {
  std::int64_t total = 0;
  for (const Parameter& parameter : parameters(config)) total += parameter.elements();
  return total;
}

std::string text_prefix(const ModelConfig& config) {
  return config.family == Family::qwen3_next ? "model." : "model.language_model.";
}

std::string layer_prefix(const ModelConfig& config, std::int64_t layer) {
  return text_prefix(config) + "layers." + std::to_string(layer) + ".";
}

}  // namespace gdncheck::references
