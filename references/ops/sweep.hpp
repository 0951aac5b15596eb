#pragma once

#include "references/ops/delta_rule.hpp"

namespace gdncheck::references {

/// Fills the tensors of `results` that are defined, which are wide and start as zeros. `args.g` and
/// `args.beta` are taken as they stand. The backward pass runs if `d_o` is defined. The states of empty
/// sequences are left alone.
void sweep_delta_rule(const DeltaRuleArgs& args, const at::Tensor& d_o, const at::Tensor& d_final_state,
                      const Precision& precision, const DifferentiatedDeltaRule& results);

}  // namespace gdncheck::references
