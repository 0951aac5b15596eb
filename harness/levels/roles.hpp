#pragma once

#include <string>

#include "harness/common/aten.hpp"
#include "harness/scenario/case.hpp"
#include "reports/result.hpp"

namespace gdncheck {

/// What a tensor's first axis counts.
enum class Rows : std::uint8_t { tokens, segments, other };

/// What a tensor's name says of it.
struct Role {
  Rows rows = Rows::other;
  bool has_heads = false;  // on its second axis, if it has one
  bool is_gradient = false;
  bool is_tap = false;  // an intermediate, which a subject need not expose
};

Role role_of(const std::string& name);

/// The layer, stage and direction in a tensor's name.
reports::Location locate(const std::string& name);

/// The rows of such a tensor that are not padding. Empty for Rows::other.
RowMask real_rows(const Batch& batch, Rows rows);

/// `per_segment` spread over such a tensor's rows.
RowMask spread(const Batch& batch, const RowMask& per_segment, Rows rows);

/// Sets the sequence, and for Rows::tokens the token, of a row.
void locate_row(const Offsets& offsets, Rows rows, std::int64_t row, reports::Location& location);

}  // namespace gdncheck
