#pragma once

#include "harness/scenario/case.hpp"
#include "harness/scenario/node.hpp"

namespace gdncheck {

KnownFailure read_known_failure(const Node& node);

/// Why the declaration is not about a run in this environment; empty if it is.
std::string why_inapplicable(const KnownFailure& known,
                             const std::map<std::string, std::string>& environment);

}  // namespace gdncheck
