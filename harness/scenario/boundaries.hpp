#pragma once

#include <span>

#include "harness/scenario/batch.hpp"

// How boundaries are derived, and repaired.
namespace gdncheck {

/// Where transformers starts a new sequence in a row of position_ids.
enum class PositionRule : std::uint8_t {
  minimum,  // flash attention from 5.15.0: at the smallest position
  zero,     // flash attention through 5.9.0: at position 0
  step,     // eager and SDPA: after any step other than +1
};

Offsets offsets_from_positions(std::span<const std::int64_t> positions, PositionRule rule);

/// A new segment wherever the index changes, as in seq_idx.
Offsets offsets_from_indices(std::span<const std::int64_t> indices);

/// The nearest offsets that are legal for `tokens` rows: from 0 to the end, and never decreasing.
Offsets legal_offsets(const Offsets& offsets, std::int64_t tokens);

/// The sequences that these offsets stand for, when nothing else is known of the batch.
std::vector<Segment> segments_between(const Offsets& offsets);

}  // namespace gdncheck
