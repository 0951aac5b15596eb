#pragma once

#include "references/model/shards.hpp"

namespace gdncheck::references {

/// One decoder layer on one rank, for one pass.
struct Layer {
  const Rank& rank;
  std::int64_t index;
  Shards weights;
  at::Tensor angles;           // of RoPE, for the rank's context rows
  at::Tensor routing;          // MoE: used if defined, otherwise set
  std::vector<Fragment> taps;  // still in the graph, so that their gradients can be read

  /// Records `fragment` if the job asks for that level of detail, and returns its value.
  at::Tensor tap(Taps level, Fragment fragment);
  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const std::string& weight) const {
    return rank.ops.linear(x, weights[weight], {});
  }
};

at::Tensor decoder_layer(Layer& layer, const at::Tensor& x);

// The blocks take the normalised stream, and give this rank's summand of their output.
at::Tensor gdn_block(Layer& layer, const at::Tensor& x);
at::Tensor attention_block(Layer& layer, const at::Tensor& x);
at::Tensor mlp_block(Layer& layer, const at::Tensor& x);

/// [context rows, rotary pairs]: each pair's position, on its mRoPE axis, times its frequency.
at::Tensor rotary_angles(const Rank& rank);
/// theta^(-i / pairs), in fp64 on the CPU.
at::Tensor rotary_frequencies(double theta, std::int64_t pairs);

}  // namespace gdncheck::references
