#pragma once

#include "kernels/delta_rule/chunked/workspace.hpp"

namespace gdncheck::kernels::cuda::chunked {

struct HopperBackend;
struct MmaBackend;

/// The types of the inputs and of the products' operands.
enum class Precision : std::uint8_t {
  bf16_in_fp16,  // needs l2norm, which keeps q and k in range
  bf16,
  fp16,
};

/// Enqueues a whole pass. Each backend and precision is compiled on its own.
template <class Backend, Precision kPrecision>
struct Passes {
  static void forward(const Pass& pass, const DeltaRuleOutputs& out, Stream stream);
  static void backward(const Pass& pass, const DeltaRuleGradients& gradients, const GradientScratch& scratch,
                       Stream stream);
};

}  // namespace gdncheck::kernels::cuda::chunked
