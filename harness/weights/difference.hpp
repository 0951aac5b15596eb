#pragma once

#include "references/tensors.hpp"

namespace gdncheck {

/// How a copy of a tensor relates to its source.
enum class WeightChange : std::uint8_t {
  none,            // the same values, in whatever type
  shift_rounding,  // went through w - 1 and back in a type too narrow for that
  lost_f32,        // rounded to 16 bits
  shifted,         // by 1, up or down
  reordered,       // rows or columns
  reshaped,
  has_nan,
  other,
};

struct Difference {
  WeightChange change = WeightChange::none;
  double largest = 0;
  /// The largest in units in the last place of the narrower type, at each value's own size. For
  /// `shift_rounding`, at the size at which the value was rounded.
  double ulps = 0;
  std::string description;

  [[nodiscard]] bool is_rounding() const {
    return change <= WeightChange::lost_f32 || change == WeightChange::other;
  }
};

/// `neighbours` are the source's other tensors of the same module, which a fused shard could have mixed in.
Difference find_difference(const at::Tensor& source, const at::Tensor& copy,
                           const references::NamedTensors& neighbours = {});

}  // namespace gdncheck
