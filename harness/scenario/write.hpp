#pragma once

#include "harness/scenario/batch.hpp"
#include "harness/scenario/node.hpp"

namespace gdncheck {

/// A scenario's "batch" that reads back as `batch`, with runs of equal sequences folded.
Json batch_json(const Batch& batch);

/// A scenario as its file holds it: one line for each key.
std::string scenario_text(const Json& scenario);

}  // namespace gdncheck
