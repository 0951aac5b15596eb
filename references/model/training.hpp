#pragma once

#include "references/model/shards.hpp"

// What a trainer does with a rank's shards besides the forward and backward pass.
namespace gdncheck::references {

/// Sets the global gradient norm of `outputs`, and the shards after one step on its gradients.
void step_optimizer(const Rank& rank, RankOutputs& outputs);

/// The rank's shards as a Megatron checkpoint holds them.
std::vector<Shard> save_shards(const Rank& rank);

/// A saved shard with HuggingFace's values again.
at::Tensor restore_shard(const Shard& saved);

}  // namespace gdncheck::references
