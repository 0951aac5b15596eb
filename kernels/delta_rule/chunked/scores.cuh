#pragma once

#include "kernels/delta_rule/chunked/task.cuh"

// For blocks whose rows and columns are both tokens.
namespace gdncheck::kernels::cuda::chunked {

/// Adds a b^T, over both halves of their rows, to the open batch.
template <class V, class A>
__device__ __forceinline__ void row_products(Block& result, const A (&a)[2], const Tile (&b)[2]) {
  unrolled<2>([&](int h) {
    V::Backend::template product<typename V::Operand>(result, a[h], transposed(b[h]), h > 0);
  });
}

/// One lane in four holds the diagonal elements of its two rows.
__device__ __forceinline__ bool holds_diagonal() { return lane() / 8 == lane() % 4; }

/// Meaningful where holds_diagonal(). `own_square` is warp(), in a form that the compiler knows to be
/// uniform.
__device__ __forceinline__ RowValues diagonal_of(const Block& block, int own_square) {
  float2 pairs[2] = {};
  unrolled<8>([&](int i) {
    if (i / 2 == own_square) pairs[i % 2] = pair_of(block, i / 2 * 4 + i % 2 * 3);
  });
  return lane() / 4 % 2 == 0 ? RowValues{pairs[0].x, pairs[1].x} : RowValues{pairs[0].y, pairs[1].y};
}

__device__ __forceinline__ void clear_diagonal(Block& block, int own_square) {
  const int place = holds_diagonal() ? 2 * own_square + lane() / 4 % 2 : -1;
  unrolled<8>([&](int i) {
    if (i == place) block.x[i / 2 * 8 + i % 2] = block.x[i / 2 * 8 + 6 + i % 2] = 0;
  });
}

/// D: the decay from a pair's two columns to its row, and 0 above the diagonal.
class Decays {
 public:
  __device__ __forceinline__ explicit Decays(const Gates& gates, bool with_diagonal = true)
      : to_(gates.level.rows()),
        from_(gates.level.columns()),
        depth_(row_of(0) - column_of(0) - (with_diagonal ? 0 : 1)) {}

  __device__ __forceinline__ float2 at(int pair) const {
    const int edge = 8 * (pair / 2) - 8 * (pair % 2);
    const float2 steps = float2{to_.x[pair % 2], to_.x[pair % 2]} - from_[pair];
    // Selecting first keeps the positive exponents above the diagonal from overflowing.
    return {fast_exp2(depth_ >= edge ? steps.x : -INFINITY), fast_exp2(depth_ > edge ? steps.y : -INFINITY)};
  }

  __device__ __forceinline__ Block block() const {
    Block all;
    unrolled<kPairs>([&](int p) { set_pair(all, p, at(p)); });
    return all;
  }

 private:
  RowValues to_;
  ColumnValues from_;
  int depth_;  // of the first element below the last one kept in its row
};

}  // namespace gdncheck::kernels::cuda::chunked
