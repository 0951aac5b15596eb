#include "harness/levels/roles.hpp"

#include <re2/re2.h>

#include <algorithm>

namespace gdncheck {

Role role_of(const std::string& name) {
  static const RE2 kPerHead(
      R"([qkvgoabz]|beta|(layers\.\d+|stages)\.(conv|delta_rule|gated_norm|attention).*)");
  static const RE2 kPerToken(R"([xy]|qkv|hidden|output|logits|input_ids|labels|loss_weights|layers\..*)");
  Role role{.is_gradient = name.starts_with("d.")};
  const std::string base = role.is_gradient ? name.substr(2) : name;
  role.is_tap = base.starts_with("layers.") || base.starts_with("stages.");
  if (base == "initial_state" || base == "final_state") {
    role.rows = Rows::segments;
    role.has_heads = true;
  } else {
    role.has_heads = RE2::FullMatch(base, kPerHead);
    if (role.has_heads || RE2::FullMatch(base, kPerToken)) role.rows = Rows::tokens;
  }
  return role;
}

reports::Location locate(const std::string& name) {
  static const RE2 kInLayer(R"(layers\.(\d+)\.(\w+))");
  static const RE2 kInMixer(R"(stages\.(\w+))");
  reports::Location location{.tensor = name, .direction = name.starts_with("d.") ? "backward" : "forward"};
  std::int64_t layer = 0;
  if (RE2::PartialMatch(name, kInLayer, &layer, &location.stage)) {
    location.layer = layer;
  } else {
    RE2::PartialMatch(name, kInMixer, &location.stage);
  }
  return location;
}

RowMask spread(const Batch& batch, const RowMask& per_segment, Rows rows) {
  if (rows == Rows::segments) return per_segment;
  RowMask mask;
  for (std::size_t i = 0; rows == Rows::tokens && i < per_segment.size(); ++i) {
    mask.insert(mask.end(), batch.segments[i].length, per_segment[i]);
  }
  return mask;
}

RowMask real_rows(const Batch& batch, Rows rows) {
  RowMask is_real;
  for (const Segment& segment : batch.segments) is_real.push_back(!segment.is_padding);
  return spread(batch, is_real, rows);
}

void locate_row(const Offsets& offsets, Rows rows, std::int64_t row, reports::Location& location) {
  if (rows == Rows::segments) location.sequence = row;
  if (rows != Rows::tokens) return;
  const auto start = std::ranges::upper_bound(offsets, row) - 1;
  location.sequence = start - offsets.begin();
  location.token = row - *start;
}

}  // namespace gdncheck
