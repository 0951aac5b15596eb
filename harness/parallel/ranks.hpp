#pragma once

#include "references/model/model.hpp"

namespace gdncheck {

/// Lets a fault wrap a rank's communicators, or change that rank's own copy of the job.
using RankHook =
    std::function<void(references::Coordinate, references::ModelJob&, references::Communicators&)>;

/// Runs `job` on the ranks of its layout, each a thread with its own shards, and gathers their outputs.
/// If a rank throws, the others stop and its exception is rethrown. Ranks that wait for each other throw too.
references::ModelOutputs run_sharded(const references::ModelJob& job, const RankHook& hook = {});

}  // namespace gdncheck
