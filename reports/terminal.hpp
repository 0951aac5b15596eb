#pragma once

#include <string>
#include <string_view>

#include "reports/run.hpp"
#include "reports/text.hpp"

namespace gdncheck::reports {

/// Whether standard output is a terminal that takes colours, and NO_COLOR is not set.
bool wants_colour();

/// A finished case: one line, then its details.
std::string terminal_case(const CaseResult& result, std::size_t index, std::size_t total,
                          bool colour = false);

/// A case's headline checks, whatever went wrong, and how to run a failure again.
std::string terminal_details(const CaseResult& result, bool colour = false);

std::string terminal_finding(const Finding& finding, bool colour = false);

/// What closes a run: what ran and what did not, the changes from the baseline, the failures and the verdict.
std::string terminal_summary(const RunResult& run, bool colour = false);

/// Each failure's details and the scenario matrix, and then the summary: for results that were read from
/// files.
std::string terminal_report(const RunResult& run, bool colour = false);

}  // namespace gdncheck::reports
