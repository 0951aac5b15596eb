#pragma once

#include "kernels/delta_rule/chunked/task.cuh"

// C = N (I + beta N)^-1 for a strictly lower triangular N, by one warpgroup. Each warp has 16 rows, in four
// squares. Substitution stays accurate when keys repeat, which a power series does not.
namespace gdncheck::kernels::cuda::chunked {

constexpr int kSquare = 16;

/// Padded against bank conflicts.
struct alignas(16) SquareScratch {
  float rows[kSquare][kSquare + 4];
};

/// Calls `visit` with each of the thread's pairs in the warp's diagonal square, and the pair's place in
/// `scratch`.
template <class Visit>
__device__ __forceinline__ void for_diagonal_pairs(SquareScratch& scratch, Visit visit) {
  unrolled<4>([&](int square) {
    if (square != warp()) return;
    unrolled<4>([&](int p) {
      visit(4 * square + p, *reinterpret_cast<float2*>(&scratch.rows[row_of(p) % kSquare][column_of(p)]));
    });
  });
}

/// Turns the warp's diagonal square of N into that of C, in fp32. A lane solves for one column.
__device__ __forceinline__ void solve_diagonal(Block& block, const float* beta, SquareScratch& scratch) {
  for_diagonal_pairs(scratch, [&](int p, float2& place) { place = pair_of(block, p); });
  __syncwarp();
  const int column = lane() % kSquare;
  float coupling[kSquare];
  float inverse[kSquare] = {};
  unrolled<kSquare>([&](int i) {
    coupling[i] = 0;
    unrolled<kSquare>([&](int k) {
      if (k < i) coupling[i] += scratch.rows[i][k] * inverse[k];
    });
    inverse[i] = (i == column ? 1.0F : 0.0F) - beta[kSquare * warp() + i] * coupling[i];
  });
  __syncwarp();
  if (lane() < kSquare) unrolled<kSquare>([&](int i) { scratch.rows[i][column] = coupling[i]; });
  __syncwarp();
  for_diagonal_pairs(scratch, [&](int p, const float2& place) { set_pair(block, p, place); });
  __syncwarp();
}

/// Turns `block` from N into C. Uses all of `work`, and the warp's own rows of `spare`.
template <class V>
__device__ __forceinline__ void solve_coupling(Block& block, const float* beta, Tile& work, Tile& spare) {
  using T = typename V::Operand;
  solve_diagonal(block, beta, *reinterpret_cast<SquareScratch*>(&spare.cell(kSquare * warp(), 0)));

  // `work` gets N below the diagonal squares, and -beta C in them.
  const RowValues row_beta = row_values(beta);
  Fragment shared;
  unrolled<kPairs>([&](int p) {
    const float factor = p / 4 == warp() ? -row_beta.x[p % 2] : 1;
    shared.x[p] = pack<T>(block.x[2 * p] * factor, block.x[2 * p + 1] * factor);
  });
  V::Backend::store(work, shared);
  sync_warpgroup(kScoreGroup);

  // C_ij = (N_ij - sum over k > j of C_ik beta N_kj) (I - beta C_jj), from right to left.
  unrolled<4>([&](int from_right) {
    const int k = 3 - from_right;
    if (k > warp()) return;
    float* square = block.x + 8 * k;
    std::uint32_t left[4];
    if (k < warp()) {
      unrolled<4>([&](int p) { left[p] = pack<T>(square[2 * p], square[2 * p + 1]); });
      add_square<T>(square, left, work, k, k);
    }
    unrolled<4>([&](int p) {
      const float2 factor = column_values(beta, 4 * k + p);
      left[p] = pack<T>(-square[2 * p] * factor.x, -square[2 * p + 1] * factor.y);
    });
    unrolled<3>([&](int j) {
      if (j < k) add_square<T>(block.x + 8 * j, left, work, k, j);
    });
  });
  sync_warpgroup(kScoreGroup);
}

}  // namespace gdncheck::kernels::cuda::chunked
