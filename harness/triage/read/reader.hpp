#pragma once

#include "harness/triage/facts.hpp"

namespace gdncheck::triage {

inline constexpr std::uintmax_t kReportBytes = 1 << 30;

/// Takes time in proportion to the text. Of a long log it keeps each rank's first and last facts. Throws
/// BadInput for what is not text.
Facts read_report(std::string_view report);

/// Adds KEY=VALUE, written as a report would have it. Throws BadInput if it gives no fact.
void set_fact(Facts& facts, const std::string& setting);

}  // namespace gdncheck::triage
