#pragma once

#include <string>
#include <string_view>

#include "reports/result.hpp"

namespace gdncheck::reports {

/// `text` with its control characters spelt out, so that a name or log cannot drive the terminal.
std::string printable(std::string_view text);

/// A finished case: one line, then its headline checks and whatever went wrong.
std::string terminal_case(const CaseResult& result, std::size_t index, std::size_t total);

std::string terminal_finding(const Finding& finding);

/// The counts that close a run.
std::string terminal_summary(const RunResult& run);

}  // namespace gdncheck::reports
