#pragma once

#include "harness/checks/examination.hpp"
#include "harness/weights/comparison.hpp"

// Checks of what happens to a model around its forward and backward pass. checks.hpp lists them; the
// diagnosis shares these parts.
namespace gdncheck {

/// The subject's exported weights against those that it was given, and its checkpoint's MTP tensors.
WeightComparison compare_export(Examination& exam);

/// The case as a sampler runs it, with the experts that the subject chose in its full pass.
Trial decoding_trial(Examination& exam, std::int64_t prefill);
at::Tensor decoded_logits(Examination& exam, const Trial& trial);

}  // namespace gdncheck
