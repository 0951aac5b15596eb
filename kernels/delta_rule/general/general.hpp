#pragma once

#include "kernels/delta_rule/delta_rule.hpp"

// The `general` CUDA path. Arguments are already validated.
namespace gdncheck::kernels::general {

cuda::DeltaRuleMemory memory(const DeltaRuleInputs& in);
void forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out, const cuda::DeltaRuleLaunch& launch);
void backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients,
              const cuda::DeltaRuleLaunch& launch);

}  // namespace gdncheck::kernels::general
