#pragma once

#include "references/model/config.hpp"
#include "references/tensors.hpp"

namespace gdncheck::references {

/// Weights that expose faults, under HuggingFace's names: slow and fast heads side by side, gains away from
/// their initial values, and a residual stream that stays near unit size at any depth. They have `dtype`,
/// except those that the released checkpoints keep in F32. `layers_only` leaves out all but the decoder
/// layers.
NamedTensors seeded_weights(const ModelConfig& config, at::ScalarType dtype, std::uint64_t seed,
                            bool layers_only = false, at::Device device = at::kCPU);

}  // namespace gdncheck::references
