#pragma once

#include "kernels/common/types.hpp"

namespace gdncheck::kernels {

constexpr std::int64_t integer_at(const void* integers, bool are_64_bit, std::int64_t index) {
  return are_64_bit ? static_cast<const std::int64_t*>(integers)[index]
                    : static_cast<const std::int32_t*>(integers)[index];
}

constexpr std::int64_t slot_of(const StateSlots& slots, std::int64_t token) {
  return slots.indices == nullptr ? token : integer_at(slots.indices, slots.indices_are_64_bit, token);
}

/// The first row of sequence `index`; at `index == sequences`, the first row that belongs to none.
/// On the GPU this is only as trustworthy as the offsets.
constexpr std::int64_t sequence_start(const Packing& packing, std::int64_t index) {
  if (packing.offsets == nullptr) return index == 0 ? 0 : index * (packing.tokens / packing.sequences);
  return integer_at(packing.offsets, packing.offsets_are_64_bit, index);
}

/// The sequence that holds `row`, or `sequences` if none does.
constexpr std::int64_t sequence_of(const Packing& packing, std::int64_t row) {
  std::int64_t low = 0;
  std::int64_t high = packing.sequences;
  while (low < high) {
    const std::int64_t middle = (low + high) / 2;
    if (sequence_start(packing, middle + 1) <= row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return ceil_div(value, step) * step;
}

constexpr std::int64_t size_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

}  // namespace gdncheck::kernels
