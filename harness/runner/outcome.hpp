#pragma once

#include "harness/common/errors.hpp"
#include "harness/scenario/case.hpp"
#include "reports/run.hpp"

// What is decided about a case once its worker has answered, or has failed to.
namespace gdncheck {

/// Fills in the name, settings and batch.
void describe_case(const Case& test, reports::CaseResult& result);

/// `has_raised`: the subject stopped with an error of its own, and did not die.
void apply_expectation(const Expectation& expect, bool has_raised, reports::CaseResult& result);

/// That of the run's verdict.
ExitStatus exit_status(const reports::RunResult& run);

}  // namespace gdncheck
