#pragma once

#include "kernels/delta_rule/delta_rule.hpp"
#include "kernels/gated_norm/gated_norm.hpp"

// The tensor-core paths, `hopper` and `mma`. Arguments are already validated.
namespace gdncheck::kernels::cuda::chunked {

bool supports(DeltaRulePath path, const DeltaRuleInputs& in);
DeltaRuleMemory memory(const DeltaRuleInputs& in);
void forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out, const DeltaRuleLaunch& launch);
/// q and k are fp16, and already of unit length. Writes the gated norm of o.
void forward_in_mixer(const DeltaRuleInputs& in, const GatedNormInputs& norm, OutputRows y,
                      const DeltaRuleLaunch& launch);
void backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients, const DeltaRuleLaunch& launch);

}  // namespace gdncheck::kernels::cuda::chunked
