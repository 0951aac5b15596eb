#include "harness/scenario/boundaries.hpp"

#include <algorithm>

namespace gdncheck {

Offsets offsets_from_positions(std::span<const std::int64_t> positions, PositionRule rule) {
  const std::int64_t first =
      rule == PositionRule::minimum && !positions.empty() ? std::ranges::min(positions) : 0;
  Offsets offsets;
  for (std::int64_t row = 0; row < std::ssize(positions); ++row) {
    const bool starts = rule == PositionRule::step ? row == 0 || positions[row] != positions[row - 1] + 1
                                                   : positions[row] == first;
    if (starts) offsets.push_back(row);
  }
  offsets.push_back(std::ssize(positions));
  return offsets;
}

Offsets offsets_from_indices(std::span<const std::int64_t> indices) {
  Offsets offsets = {0};
  for (std::int64_t row = 1; row <= std::ssize(indices); ++row) {
    if (row == std::ssize(indices) || indices[row] != indices[row - 1]) offsets.push_back(row);
  }
  return offsets;
}

Offsets legal_offsets(const Offsets& offsets, std::int64_t tokens) {
  Offsets legal = {0};
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] >= legal.back() && offsets[i] <= tokens && (i > 0 || offsets[i] > 0))
      legal.push_back(offsets[i]);
  }
  if (legal.back() < tokens) legal.push_back(tokens);
  return legal;
}

std::vector<Segment> segments_between(const Offsets& offsets) {
  std::vector<Segment> segments;
  for (std::size_t i = 1; i < offsets.size(); ++i)
    segments.push_back({.length = offsets[i] - offsets[i - 1]});
  return segments;
}

}  // namespace gdncheck
