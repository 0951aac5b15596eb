#pragma once

#include "kernels/delta_rule/delta_rule.hpp"

// The last step of every backward pass. `d_log_decay` and `d_beta` are [value_heads, tokens]: the gradients
// of `log_decay_at` and `beta_at`. From them it writes the caller's dg, dbeta, d_a_log and d_dt_bias, summing
// in a fixed order. Tokens that belong to no sequence are not read and get zeros; malformed offsets give NaN.
namespace gdncheck::kernels::cuda {

/// In bytes; a multiple of 256.
std::size_t gate_gradients_scratch(const DeltaRuleInputs& in);

void finish_gate_gradients(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients,
                           const float* d_log_decay, const float* d_beta, void* scratch, Stream stream);

}  // namespace gdncheck::kernels::cuda
