#pragma once

#include "kernels/delta_rule/chunked/mma_backend.cuh"

// Results that no run writes: zeros past the last sequence, or NaN everywhere if the offsets are malformed.
// One warp of every block takes part.
namespace gdncheck::kernels::cuda::chunked {

class Uncovered {
 public:
  __device__ __forceinline__ Uncovered(const Pass& pass, Coverage coverage)
      : pass_(pass), malformed_(coverage.malformed != 0), first_(malformed_ ? 0 : coverage.tokens) {}

  __device__ __forceinline__ void fill_rows(const HeadRows& rows, int heads) const {
    for (std::int64_t token = first_ + blockIdx.x; token < pass_.in.packing.tokens; token += gridDim.x) {
      uint4* cells = rows.cell(static_cast<int>(token), 0, 0);
      for (int i = lane(); i < heads * rows.width; i += 32) cells[i] = {bits(), bits(), bits(), bits()};
    }
  }

  __device__ __forceinline__ void fill_exit_states() const {
    const DeltaRuleInputs& in = pass_.in;
    if (!malformed_ || pass_.exit == nullptr) return;
    const std::int64_t count = in.packing.sequences * in.value_heads * in.key_dim * in.value_dim;
    for (std::int64_t i = 32 * blockIdx.x + lane(); i < count; i += 32 * gridDim.x) pass_.exit[i] = NAN;
  }

 private:
  /// All ones is NaN in every format.
  __device__ __forceinline__ unsigned bits() const { return malformed_ ? ~0U : 0U; }

  const Pass& pass_;
  bool malformed_;
  std::int64_t first_;
};

}  // namespace gdncheck::kernels::cuda::chunked
