#pragma once

#include "kernels/common/packing.hpp"

namespace gdncheck::kernels::cuda {

/// Every thread of a one-dimensional block calls this. `flag` comes from `flag_malformed_offsets`.
__device__ inline bool offsets_are_malformed(const Packing& packing, const bool* flag) {
  if (packing.offsets == nullptr) return false;
  if (flag != nullptr) return *flag;
  bool bad = sequence_start(packing, 0) != 0 || sequence_start(packing, packing.sequences) > packing.tokens;
  for (std::int64_t index = threadIdx.x; index < packing.sequences; index += blockDim.x) {
    bad |= sequence_start(packing, index) > sequence_start(packing, index + 1);
  }
  return __syncthreads_or(bad);
}

}  // namespace gdncheck::kernels::cuda
