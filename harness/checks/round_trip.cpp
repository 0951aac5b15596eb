// HuggingFace's weights, to Megatron's names and shards, and back.
#include "harness/checks/checks.hpp"
#include "harness/checks/lifecycle.hpp"
#include "references/checkpoint/checkpoint.hpp"

namespace gdncheck {

WeightComparison compare_export(Examination& exam) {
  NamedTensors source = exam.truth.inputs().weights;
  if (!exam.test.checkpoint.empty()) {
    for (const auto& [name, tensor] : references::read_tensors(exam.test.checkpoint)) {
      if (is_mtp(name)) source[name] = tensor;
    }
  }
  return compare_weights(source, exam.outputs.exported_weights);
}

Verdict check_round_trip(Examination& exam) {
  if (exam.outputs.exported_weights.empty()) {
    if (!exam.test.lifecycle.round_trip) return std::nullopt;
    throw Unsupported("the subject exported no weights");
  }
  const WeightComparison weights = compare_export(exam);
  reports::CheckResult result = verdict(weights.passed(), weights.summary());
  if (!weights.passed()) result.summary += "; " + weights.details().at(0);
  if (!weights.different.empty()) result.where = locate(weights.different.begin()->first);
  result.headline = true;
  result.figures = weights.figures();
  return result;
}

}  // namespace gdncheck
