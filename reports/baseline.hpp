#pragma once

#include <functional>

#include "reports/run.hpp"

namespace gdncheck::reports {

/// The part of a baseline that a run of one subject answers to: that subject's cases, or those of its only
/// subject, whatever its name. Throws std::invalid_argument if there are neither.
RunResult baseline_for(RunResult baseline, const std::string& subject);

/// What changed, the worst first. A case that only `before` holds has vanished if `is_missed` says so of its
/// name.
Comparison compare(const RunResult& before, const RunResult& now,
                   const std::function<bool(const std::string& name)>& is_missed);

}  // namespace gdncheck::reports
