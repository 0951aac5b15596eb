#pragma once

#include "kernels/delta_rule/chunked/workspace.hpp"

// The sequences for which Pass::is_tiny holds. These run after plan_segments, which leaves them out.
namespace gdncheck::kernels::cuda::chunked {

void tiny_forward(const Pass& pass, const DeltaRuleOutputs& out, Stream stream);
void tiny_backward(const Pass& pass, const DeltaRuleGradients& gradients, const GradientScratch& scratch,
                   Stream stream);

}  // namespace gdncheck::kernels::cuda::chunked
