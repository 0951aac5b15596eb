#pragma once

#include <filesystem>

#include "harness/scenario/node.hpp"
#include "harness/subjects/subject.hpp"

// How trials reach code in another process, and how its outputs come back. docs/judge.md has the names.
namespace gdncheck {

/// The arguments of a case that are not tensors.
Json describe_call(const Case& test);

/// Writes the trial's tensors and boundaries.
void write_inputs(const std::filesystem::path& file, const Trial& trial);

/// Outputs under the names that `read_outputs` takes.
NamedTensors flatten(const Outputs& outputs);

/// Joins what each rank wrote. Parameters may go by HuggingFace's names, whole, or by Megatron's, as shards.
/// Throws std::invalid_argument if a file is unreadable or a shard misshapen.
Outputs read_outputs(const std::vector<std::filesystem::path>& rank_files, const Trial& trial,
                     at::Device device);

}  // namespace gdncheck
