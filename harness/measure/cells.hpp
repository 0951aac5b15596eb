#pragma once

#include <cstdint>
#include <vector>

namespace gdncheck {

/// A tensor reduced to one mean square for each row and head: the smallest piece that is judged. Rows are
/// tokens or sequences. A parameter is cut into blocks instead.
struct Cells {
  std::int64_t rows = 0;
  std::int64_t heads = 0;
  std::vector<double> values;  // [rows, heads]

  [[nodiscard]] double at(std::int64_t row, std::int64_t head) const { return values[row * heads + head]; }
};

}  // namespace gdncheck
