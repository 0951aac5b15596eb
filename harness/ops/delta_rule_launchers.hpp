#pragma once

#include "harness/ops/tensors.hpp"
#include "kernels/delta_rule/delta_rule.hpp"

namespace gdncheck::ops::delta_rule_launchers {

/// The launchers take the delta rule's tensors as one list, in this order. Those from `offsets` on are
/// optional.
enum Input : std::uint8_t { q, k, v, g, beta, offsets, initial_state, a_log, dt_bias, input_count };
using Inputs = c10::List<OptionalTensor>;

/// Likewise its whole-number settings.
enum Setting : std::uint8_t { l2norm, beta_is_logit, path };

/// Only the sizes and types, so this works on tensors without data.
kernels::DeltaRuleInputs shapes_of(const Inputs& inputs);

/// Returns o, the final state, and `saved_bytes` for backward.
std::vector<Tensor> forward(const Inputs& inputs, double scale, at::IntArrayRef settings,
                            bool output_final_state, std::int64_t saved_bytes);

/// Returns one gradient for each input. With `joined`, q's holds those of q, k and v. Without `saved`, runs
/// forward again if the path needs it.
std::vector<Tensor> backward(const Inputs& inputs, double scale, at::IntArrayRef settings,
                             const OptionalTensor& saved, const Tensor& d_o,
                             const OptionalTensor& d_final_state, bool joined);

Tensor step(const Inputs& inputs, double scale, at::IntArrayRef settings, const Tensor& states,
            const OptionalTensor& slots);

}  // namespace gdncheck::ops::delta_rule_launchers
