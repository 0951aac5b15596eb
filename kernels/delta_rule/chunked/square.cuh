#pragma once

#include "kernels/delta_rule/chunked/tile.cuh"

// 16x16 matrices in the registers of one warp, and products of them that keep 16 bits of precision.
namespace gdncheck::kernels::cuda::chunked {

/// Laid out like the first four pairs of warp 0's Block.
struct Square {
  float x[8];

  static __device__ __forceinline__ int row(int element) { return lane() / 4 + element / 2 % 2 * 8; }
  static __device__ __forceinline__ int column(int element) { return column_of(element / 2) + element % 2; }

  /// From `element(index, row, column)`.
  template <class Element>
  static __device__ __forceinline__ Square of(Element element) {
    Square square;
    unrolled<8>([&](int i) { square.x[i] = element(i, row(i), column(i)); });
    return square;
  }
};

/// A square as the sum of two 16-bit ones.
template <class T>
struct Split {
  std::uint32_t high[4];
  std::uint32_t low[4];

  Split() = default;
  __device__ __forceinline__ explicit Split(const Square& square, float factor = 1) {
    unrolled<4>([&](int p) {
      const float2 pair = float2{square.x[2 * p], square.x[2 * p + 1]} * factor;
      high[p] = pack<T>(pair);
      low[p] = pack<T>(pair - unpack<T>(high[p]));
    });
  }
};

/// bf16 has the range of fp32, so it needs no unit.
using WideSplit = Split<__nv_bfloat16>;

/// sum + a b^T
__device__ __forceinline__ Square add_row_products(Square sum, const WideSplit& a, const WideSplit& b) {
  unrolled<2>([&](int n) {
    const std::uint32_t high[2] = {b.high[n], b.high[n + 2]};
    const std::uint32_t low[2] = {b.low[n], b.low[n + 2]};
    mma_16x8<__nv_bfloat16>(sum.x + 4 * n, a.low, high);
    mma_16x8<__nv_bfloat16>(sum.x + 4 * n, a.high, low);
    mma_16x8<__nv_bfloat16>(sum.x + 4 * n, a.high, high);
  });
  return sum;
}

template <class T>
__device__ __forceinline__ Split<T> transposed(const Split<T>& split) {
  Split<T> result;
  unrolled<4>([&](int p) {
    result.high[p] = transpose_matrix(split.high[p % 2 * 2 + p / 2]);
    result.low[p] = transpose_matrix(split.low[p % 2 * 2 + p / 2]);
  });
  return result;
}

/// To 16 bits of precision.
__device__ __forceinline__ Square transposed(const Square& square) {
  const WideSplit split = transposed(WideSplit(square));
  return Square::of([&](int i, int /*row*/, int /*column*/) {
    const float2 pair = unpack<__nv_bfloat16>(split.high[i / 2]) + unpack<__nv_bfloat16>(split.low[i / 2]);
    return i % 2 == 0 ? pair.x : pair.y;
  });
}

/// The totals of the thread's two rows.
__device__ __forceinline__ RowValues row_sums(const Square& square) {
  const float own = row_totals({(square.x[0] + square.x[1]) + (square.x[4] + square.x[5]),
                                (square.x[2] + square.x[3]) + (square.x[6] + square.x[7])});
  const float other = __shfl_xor_sync(kAllLanes, own, 1);
  return lane() % 2 == 0 ? RowValues{own, other} : RowValues{other, own};
}

}  // namespace gdncheck::kernels::cuda::chunked
