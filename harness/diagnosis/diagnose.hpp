#pragma once

#include "harness/checks/examination.hpp"
#include "harness/diagnosis/twins.hpp"
#include "reports/result.hpp"

namespace gdncheck {

/// Where a failed case first went wrong, and why: the faults that reproduce it, or else "unexplained" and the
/// error's pattern. `suspects` holds what explained this subject's last failure, and is tried first and
/// updated.
std::vector<reports::Finding> diagnose(Examination& exam, const std::vector<reports::CheckResult>& checks,
                                       FaultSet& suspects);

/// The cause of a failed decode, optimizer step or export, if one is known.
std::vector<reports::Finding> blame_lifecycle(Examination& exam, const reports::CheckResult& failed);

/// The pattern of an error that no fault explains, in words.
std::string describe_pattern(Examination& exam, const Evidence& evidence);

}  // namespace gdncheck
