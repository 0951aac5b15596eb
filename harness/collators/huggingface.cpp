#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "harness/collators/collators.hpp"
#include "harness/scenario/boundaries.hpp"
#include "harness/scenario/limits.hpp"

namespace gdncheck {

// DataCollatorWithFlattening, as transformers' own GDN layer sees it: the recurrence gets only
// cu_seq_lens_q, the conv only seq_idx, and attention falls back on the positions.
void collate_flattening(const Node& settings, const Case& /*test*/, Batch& batch) {
  settings.allow_only({"name", "return_flash_attn_kwargs", "return_seq_idx", "return_position_ids"});
  bool has_offsets = false;
  bool has_indices = false;
  bool has_positions = true;
  settings.read("return_flash_attn_kwargs", has_offsets);
  settings.read("return_seq_idx", has_indices);
  settings.read("return_position_ids", has_positions);
  const auto either = [&](bool is_told) { return is_told ? batch.offsets() : Offsets{0, batch.tokens()}; };
  batch.told = {.offsets = either(has_offsets),
                .conv_offsets = either(has_indices),
                .attention_offsets = either(has_offsets || has_positions)};
}

// The rows of a padded batch, laid end to end.
void collate_padded(const Node& settings, const Case& /*test*/, Batch& batch) {
  enum class Side : std::uint8_t { right, left };
  settings.allow_only({"name", "side", "pad_to_multiple", "masks_gdn"});
  Side side = Side::right;
  bool is_masked = true;
  settings.read("side", side, {"right", "left"});
  settings.read("masks_gdn", is_masked);
  const std::int64_t longest = std::ranges::max(batch.segments, {}, &Segment::length).length;
  const std::int64_t width = round_up(longest, read_size(settings, "pad_to_multiple", 1));
  Offsets rows = {0};
  for (const Segment& sample : std::exchange(batch.segments, {})) {
    if (side == Side::left) append_padding(batch, width - sample.length);
    batch.segments.push_back(sample);
    if (side == Side::right) append_padding(batch, width - sample.length);
    rows.push_back(rows.back() + width);
  }
  batch.told.offsets = rows;
  if (side == Side::right) return;
  // The mask zeroes the GDN's input. Without biases, zeros leave both the conv and the state at their start.
  if (is_masked) batch.told.offsets = batch.offsets();
  batch.told.attention_offsets = batch.offsets();
}

// Boundaries that transformers derives from position_ids.
void collate_from_positions(const Node& settings, const Case& /*test*/, Batch& batch) {
  settings.allow_only({"name", "position_ids", "rule", "flattened_axes"});
  PositionRule rule = PositionRule::minimum;
  settings.read("rule", rule, {"minimum", "zero", "step"});
  std::vector<std::int64_t> row;
  if (const auto given = settings.find("position_ids")) {
    row = given->integers(0, limits::kTokens);
    if (row.empty()) given->refuse("give a position for each token.");
    batch.told.positions = {row};
  } else {
    for (const Segment& sample : batch.segments) {
      for (std::int64_t position = 0; position < sample.length; ++position) row.push_back(position);
    }
  }
  const std::int64_t axes = settings.find("flattened_axes") ? settings.at("flattened_axes").integer(1, 4) : 1;
  std::vector<std::int64_t> flat;
  for (std::int64_t axis = 0; axis < axes; ++axis) flat.insert(flat.end(), row.begin(), row.end());
  batch.told.offsets = offsets_from_positions(flat, rule);
  if (batch.told.offsets.size() < 2) settings.refuse("no position is 0, so this rule finds no sequence.");
}

}  // namespace gdncheck
