#include "harness/scenario/told.hpp"

#include <algorithm>

namespace gdncheck {

bool is_told_truly(const Batch& batch) {
  const Told& told = batch.told;
  return told.offsets == batch.offsets() && told.conv_offsets.empty() && told.attention_offsets.empty() &&
         told.positions.empty() && !told.position_dtype;
}

std::vector<std::int64_t> sequence_index(const Offsets& offsets, std::int64_t tokens) {
  std::vector<std::int64_t> index;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    index.resize(std::clamp(offsets[i], std::ssize(index), tokens), static_cast<std::int64_t>(i) - 1);
  }
  index.resize(tokens, std::ssize(offsets) - 1);
  return index;
}

}  // namespace gdncheck
