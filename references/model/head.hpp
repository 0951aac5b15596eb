#pragma once

#include "references/model/shards.hpp"

namespace gdncheck::references {

struct HeadOutputs {
  Fragment logits;
  // With labels:
  double loss = 0;
  at::Tensor d_input;
  std::vector<Shard> norm_gradients;
  Shard table;  // its gradient is undefined if it is frozen
};

/// The final norm, the vocabulary-parallel output layer and the loss, with their backward pass. The
/// vocabulary goes by in blocks, so neither the table nor the logits are ever whole in fp64.
HeadOutputs run_head(const Rank& rank, const at::Tensor& input);

}  // namespace gdncheck::references
