#pragma once

#include "kernels/common/types.hpp"

// Small launches that several ops need.
namespace gdncheck::kernels::cuda {

/// Scratch that `flag_malformed_offsets` uses; a multiple of the scratch alignment.
inline constexpr std::size_t offsets_flag_bytes = 256;

inline float* floats_after_flag(void* scratch) {
  return reinterpret_cast<float*>(static_cast<std::byte*>(scratch) + offsets_flag_bytes);
}

/// For `offsets_are_malformed` in later kernels on `stream`. Returns a flag in `scratch`, or null when there
/// are so few offsets that each block had better check them itself.
const bool* flag_malformed_offsets(const Packing& packing, void* scratch, Stream stream);

/// Sums `parts` rows in a fixed order. A row holds the columns of `first`, then those of `second`.
void sum_parts(const float* partials, std::int64_t parts, Sums first, Sums second, Stream stream);

}  // namespace gdncheck::kernels::cuda
