#pragma once

#include "harness/scenario/case.hpp"
#include "reports/result.hpp"

// Lint's part in a run.
namespace gdncheck {

/// Whether the batch's tensors cannot even be built as the case describes them.
bool cannot_be_built(const Case& test);

/// Adds lint's check and findings. An error fails the case, unless the case expects the subject to refuse it.
void apply_lint(const Case& test, bool has_raised, reports::CaseResult& result);

/// Names the cause of a crash, where the error says it, or where the error and the batch both point to one.
void explain_crash(const Case& test, reports::CaseResult& result);

}  // namespace gdncheck
