#pragma once

#include <span>

#include "harness/checks/examination.hpp"
#include "reports/result.hpp"

namespace gdncheck {

/// Nothing where the check has no meaning for the case. One that throws Unsupported is reported as skipped.
using Verdict = std::optional<reports::CheckResult>;

Verdict check_tensors(Examination& exam);
Verdict check_finite(Examination& exam);
Verdict check_outputs(Examination& exam);
Verdict check_argmax(Examination& exam);
Verdict check_routing(Examination& exam);
Verdict check_gradients(Examination& exam);
Verdict check_replicas(Examination& exam);
Verdict check_layers(Examination& exam);
Verdict check_repeat(Examination& exam);
Verdict check_isolation(Examination& exam);
Verdict check_causality(Examination& exam);
Verdict check_huggingface(Examination& exam);
Verdict check_round_trip(Examination& exam);
Verdict check_optimizer(Examination& exam);
Verdict check_decode(Examination& exam);

/// Runs every check in turn, adding to `results` as it goes, so that a crash loses none that finished.
void run_checks(Examination& exam, std::vector<reports::CheckResult>& results);

inline reports::CheckResult verdict(bool passed, std::string summary) {
  return {.status = passed ? reports::Status::pass : reports::Status::fail, .summary = std::move(summary)};
}

/// The verdict on measured tensors: the first that fails, or else the one nearest its limit.
reports::CheckResult summarise(const std::vector<Score>& scores);

/// How one set of logits ranks tokens, against another.
struct ArgmaxCounts {
  std::int64_t positions = 0;
  std::int64_t agreeing = 0;
  std::int64_t in_top_five = 0;
  std::vector<double> shortfall;  // by row: how far the reference puts the chosen token below its own choice
};
ArgmaxCounts count_argmax(const at::Tensor& logits, const at::Tensor& reference, const Batch& batch);

}  // namespace gdncheck
