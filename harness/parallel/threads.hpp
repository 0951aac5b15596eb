#pragma once

#include "harness/parallel/collectives.hpp"

namespace gdncheck {

/// Runs `body` on a thread for each rank. The ranks share one device and LibTorch's global settings, so they
/// take turns. If one throws, the others stop and its exception is rethrown. So is a deadlock.
void run_on_threads(int ranks, const std::function<void(int rank, Transport&)>& body);

}  // namespace gdncheck
