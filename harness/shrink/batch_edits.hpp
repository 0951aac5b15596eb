#pragma once

#include "harness/scenario/batch.hpp"

// Smaller batches, in which the subject is still told what it was told about the rows that remain.
namespace gdncheck {

/// Without segments [first, last).
Batch without_segments(const Batch& batch, std::size_t first, std::size_t last);

/// With segments [first, last) cut at their ends to at most `length` rows.
Batch with_length_cap(const Batch& batch, std::size_t first, std::size_t last, std::int64_t length);

}  // namespace gdncheck
