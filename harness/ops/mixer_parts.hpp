#pragma once

#include <array>

#include "harness/ops/ops.hpp"
#include "harness/ops/tensors.hpp"

// Forms of the ops that the mixer and the PyTorch library are built from.
namespace gdncheck::ops {

/// Views of q, k and v, which lie side by side in the last dimension of `joined`. Each of the shapes ends in
/// [heads, dim].
std::array<Tensor, 3> split_heads(const Tensor& joined, c10::SymIntArrayRef key_shape,
                                  c10::SymIntArrayRef value_shape);

/// Returns the bias in the weight's type.
OptionalTensor check_weights(const Checks& checks, const ConvArguments& arguments);

/// For q, k and v that are detached views of `joined`. Their gradients are written side by side, where
/// autograd would have to copy them together.
DeltaRuleResult delta_rule(const DeltaRuleArguments& arguments, const Tensor& joined);

// Decode steps, as in `mixer_step`. They ignore offsets and the arguments about initial and final states.
Tensor delta_rule_step(const DeltaRuleArguments& arguments, const Tensor& states, const Tensor& slots);
Tensor causal_conv_step(const ConvArguments& arguments, const Tensor& states, const Tensor& slots);

/// Throws what `delta_rule_step` would.
void check_delta_rule_step(const DeltaRuleArguments& arguments, const Tensor& states, const Tensor& slots);

inline c10::SymInt pool_size(const Tensor& states) { return states.dim() == 0 ? 0 : states.sym_size(0); }

}  // namespace gdncheck::ops
