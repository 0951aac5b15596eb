#pragma once

#include "kernels/delta_rule/delta_rule.hpp"

// Checks everything but the values of the offsets.
namespace gdncheck::kernels {

inline constexpr const char* delta_rule_name = "delta_rule";

void validate_shapes(const DeltaRuleInputs& in);
void validate(const DeltaRuleInputs& in, const DeltaRuleOutputs& out);
void validate(const DeltaRuleInputs& in, const DeltaRuleStep& step);
void validate(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients);

}  // namespace gdncheck::kernels
