#pragma once

#include "reports/run.hpp"

namespace gdncheck::reports {

/// Shards and subjects as one run, which is complete only if each is and no shard is absent. The cases of a
/// sharded run come back in their unsharded order. Throws std::invalid_argument if a subject has a case
/// twice.
RunResult merge(std::vector<RunResult> runs);

}  // namespace gdncheck::reports
