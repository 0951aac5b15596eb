#pragma once

#include "references/ops/ops.hpp"

namespace gdncheck::references {

inline constexpr double kL2NormEpsilon = 1e-6;

/// The chunked form. Memory beyond inputs and outputs is bounded, whatever the number of sequences.
DeltaRuleResult delta_rule(const DeltaRuleArgs& args, const Precision& precision);

/// The definition, one token at a time in fp64. Slow: it exists to test the chunked form.
DeltaRuleResult delta_rule_recurrence(const DeltaRuleArgs& args);

struct DeltaRuleGradients {
  at::Tensor q, k, v, g, beta;
  at::Tensor initial_state, a_log, dt_bias;  // defined where the input is
  /// The size of the terms that cancel in the usual formula for dg, shaped like the gradient they belong to.
  /// A kernel that sums them with unit roundoff u errs by a small multiple of u times these.
  at::Tensor g_terms, a_log_terms, dt_bias_terms;
};

struct DifferentiatedDeltaRule {
  DeltaRuleResult result;
  DeltaRuleGradients gradients;
};

/// Forward and backward at once, with results in `precision.wide()` whatever the inputs' types. Inputs are
/// widened a chunk at a time, so this needs the least memory. `d_final_state` is optional.
DifferentiatedDeltaRule differentiate_delta_rule(const DeltaRuleArgs& args, const at::Tensor& d_o,
                                                 const at::Tensor& d_final_state, const Precision& precision);

}  // namespace gdncheck::references
