#pragma once

#include "kernels/delta_rule/chunked/tile.cuh"

// What the offsets say, for the planning kernel and for the batches that are too small to need it.
namespace gdncheck::kernels::cuda::chunked {

/// sequence_start in 32 bits, which spares a call to divide. Offsets out of range stay out of range.
__device__ __forceinline__ int offset_at(const Packing& packing, int index) {
  const auto tokens = static_cast<int>(packing.tokens);
  if (packing.offsets == nullptr) return index * (tokens / std::max(static_cast<int>(packing.sequences), 1));
  const std::int64_t offset = integer_at(packing.offsets, packing.offsets_are_64_bit, index);
  return static_cast<int>(std::clamp<std::int64_t>(offset, -1, tokens + 1));
}

__device__ __forceinline__ bool offset_is_sound(const Packing& packing, int index) {
  const int start = offset_at(packing, index);
  const int previous = offset_at(packing, std::max(index - 1, 0));
  return previous <= start && start <= (index == 0 ? 0 : packing.tokens) && start >= 0;
}

/// By a whole warp, which has a lane for each offset.
__device__ __forceinline__ Coverage direct_coverage(const Packing& packing) {
  const auto sequences = static_cast<int>(packing.sequences);
  const int tokens = offset_at(packing, sequences);
  const unsigned malformed = offset_is_sound(packing, std::min(lane(), sequences)) ? 0 : 1;
  return {static_cast<int>(__reduce_max_sync(kAllLanes, malformed)), tokens};
}

/// By a whole warp.
template <Direction kDirection>
__device__ __forceinline__ Coverage coverage_of(const Pass& pass) {
  const bool is_direct = kDirection == Direction::forward && pass.plan.is_direct;
  return is_direct ? direct_coverage(pass.in.packing) : pass.plan.counts->coverage;
}

/// It has no chunks if the main kernel has nothing to do for it.
__device__ __forceinline__ Segment whole_sequence(const Pass& pass, int index) {
  const int start = offset_at(pass.in.packing, index);
  const int length = offset_at(pass.in.packing, index + 1) - start;
  Segment whole{index, start, length, 0, 0, -1, 0};
  if ((length > 0 || pass.exit != nullptr) && !pass.is_tiny(length)) whole.end = whole.sequence_chunks();
  return whole;
}

}  // namespace gdncheck::kernels::cuda::chunked
