#pragma once

#include "harness/scenario/batch.hpp"

namespace gdncheck {

/// Whether the subject is told the true boundaries and nothing else.
bool is_told_truly(const Batch& batch);

/// seq_idx: each row's segment. Rows that no segment covers get the next index.
std::vector<std::int64_t> sequence_index(const Offsets& offsets, std::int64_t tokens);

}  // namespace gdncheck
