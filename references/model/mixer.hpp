#pragma once

#include <string_view>

#include "references/ops/ops.hpp"

namespace gdncheck::references {

/// All of a Gated DeltaNet layer between in_proj and out_proj. Head counts and widths follow from the shapes.
struct MixerArgs {
  at::Tensor qkv;             // [tokens, channels]: all q, all k, all v
  at::Tensor z;               // [tokens, value_heads, value_dim]
  at::Tensor b, a;            // [tokens, value_heads]
  at::Tensor conv_weight;     // [channels, width]
  at::Tensor a_log, dt_bias;  // [value_heads]
  at::Tensor norm_weight;     // [value_dim]
  std::int64_t key_dim = 0;
  double epsilon = 1e-6;
  Offsets offsets;
  Offsets conv_offsets;  // empty: `offsets`
};

/// Sees a stage's output, [tokens, heads, width], and returns the tensor to go on with.
using StageTap = std::function<at::Tensor(std::string_view stage, const at::Tensor&)>;

/// Gives [tokens, value_heads, value_dim]. The stages are "conv.q", "conv.k", "conv.v", "delta_rule" and
/// "gated_norm".
at::Tensor gdn_mixer(const MixerArgs& args, const Ops& ops, const StageTap& tap = {});

}  // namespace gdncheck::references
