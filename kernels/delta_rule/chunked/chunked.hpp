#pragma once

#include "kernels/delta_rule/delta_rule.hpp"

// The tensor-core paths, `hopper` and `mma`. Arguments are already validated.
namespace gdncheck::kernels::cuda::chunked {

bool supports(DeltaRulePath path, const DeltaRuleInputs& in);
DeltaRuleMemory memory(const DeltaRuleInputs& in);
void forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out, const DeltaRuleLaunch& launch);
void backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients, const DeltaRuleLaunch& launch);

}  // namespace gdncheck::kernels::cuda::chunked
