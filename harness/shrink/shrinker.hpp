#pragma once

#include <functional>

#include "harness/scenario/case.hpp"

namespace gdncheck {

/// Whether a candidate still fails in the same way. It may throw OutOfTime.
using StillFails = std::function<bool(const Case& candidate)>;
struct OutOfTime {};

struct Shrunk {
  Case smallest;
  bool is_minimal = false;  // no single reduction keeps the failure; false if time ran out first
};

/// Reduces the layout, layers, sequences, lengths, heads and options in turn, until none can be. Head widths
/// are kept where a single op is tested, since they choose the kernel.
Shrunk shrink(const Case& failing, const StillFails& still_fails);

}  // namespace gdncheck
