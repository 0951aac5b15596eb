#include "harness/shrink/batch_edits.hpp"

#include <algorithm>
#include <optional>

namespace gdncheck {
namespace {

/// `before[row]` counts the kept rows before `row`. Offsets outside the batch stay as far outside.
Offsets remap(const Offsets& offsets, const std::vector<std::int64_t>& before) {
  Offsets mapped;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const std::int64_t inside = std::clamp<std::int64_t>(offsets[i], 0, std::ssize(before) - 1);
    const std::int64_t offset = before[inside] + offsets[i] - inside;
    // A segment that loses all its rows goes. One that was empty all along stays.
    if (i == 0 || offset != mapped.back() || offsets[i] == offsets[i - 1]) mapped.push_back(offset);
  }
  return mapped;
}

/// `new_length(i)` is nothing for a segment that goes.
Batch resized(const Batch& batch, const auto& new_length) {
  Batch smaller{.told = batch.told};
  std::vector<std::int64_t> before = {0};
  for (std::size_t i = 0; i < batch.segments.size(); ++i) {
    const std::optional<std::int64_t> length = new_length(i);
    for (std::int64_t row = 0; row < batch.segments[i].length; ++row)
      before.push_back(before.back() + (row < length.value_or(0) ? 1 : 0));
    if (!length) continue;
    Segment& segment = smaller.segments.emplace_back(batch.segments[i]);
    segment.length = *length;
    if (!segment.tokens.empty()) segment.tokens.resize(*length);
  }
  Told& told = smaller.told;
  told.offsets = told.offsets == batch.offsets() ? smaller.offsets() : remap(told.offsets, before);
  told.conv_offsets = remap(told.conv_offsets, before);
  told.attention_offsets = remap(told.attention_offsets, before);
  for (std::vector<std::int64_t>& positions : told.positions) {
    std::vector<std::int64_t> kept;
    for (std::size_t row = 0; row < positions.size(); ++row) {
      if (row + 1 >= before.size() || before[row + 1] > before[row]) kept.push_back(positions[row]);
    }
    positions = std::move(kept);
  }
  return smaller;
}

}  // namespace

Batch without_segments(const Batch& batch, std::size_t first, std::size_t last) {
  return resized(batch, [&](std::size_t i) {
    return i >= first && i < last ? std::nullopt : std::optional(batch.segments[i].length);
  });
}

Batch with_length_cap(const Batch& batch, std::size_t first, std::size_t last, std::int64_t length) {
  return resized(batch, [&](std::size_t i) {
    return std::optional(i >= first && i < last ? std::min(length, batch.segments[i].length)
                                                : batch.segments[i].length);
  });
}

}  // namespace gdncheck
