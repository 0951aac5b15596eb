#pragma once

#include "kernels/delta_rule/chunked/task.cuh"

// C = N (I + beta N)^-1 for a strictly lower triangular N, by one warpgroup. Each warp has 16 rows, in four
// squares. Substitution stays accurate when keys repeat, which a power series does not. Blocks on the
// diagonal are solved first, and the others from right to left:
//   C_ij = (N_ij - sum over k > j of C_ik beta N_kj) (I - beta C_jj)
// Each I goes into an operand. When keys repeat, most of N_ij cancels, but only if it is rounded alike in
// every term.
namespace gdncheck::kernels::cuda::chunked {

/// The four 8x8 corners of a square, as its pairs number them.
constexpr int kUpperLeft = 0;
constexpr int kLowerLeft = 1;
constexpr int kLowerRight = 3;

struct alignas(16) Corner {
  float rows[8][8];
  float against_bank_conflicts[4];
};

/// Turns the two diagonal corners of a square from N into C, in fp32. `beta` is its part of a TokenVector.
__device__ __forceinline__ void solve_corners(float2 (&square)[4], const float* beta, Corner* scratch) {
  const int row = lane() / 4;
  const int member = lane() % 4;
  reinterpret_cast<float2*>(scratch[0].rows)[lane()] = square[kUpperLeft];
  reinterpret_cast<float2*>(scratch[1].rows)[lane()] = square[kLowerRight];
  __syncwarp();

  // Of the four lanes with the same row, two solve that row of each corner.
  const bool lower = member >= 2;
  const Corner& corner = scratch[lower ? 1 : 0];
  const float* corner_beta = beta + TokenVector::place(lower ? 8 : 0);
  float solved[8] = {};
  unrolled<7>([&](int from_right) {
    const int k = 7 - from_right;
    const float weight = (k == row ? 1.0F : 0.0F) - solved[k] * corner_beta[TokenVector::place(k)];
    unrolled<7>([&](int j) {
      if (j < k) solved[j] += weight * corner.rows[k][j];
    });
  });
  const bool odd = member % 2 == 1;
  const float2 left = odd ? float2{solved[2], solved[3]} : float2{solved[0], solved[1]};
  const float2 right = odd ? float2{solved[6], solved[7]} : float2{solved[4], solved[5]};
  const float2 given = lower ? left : right;
  const float2 got{__shfl_xor_sync(kAllLanes, given.x, 2), __shfl_xor_sync(kAllLanes, given.y, 2)};
  square[kUpperLeft] = lower ? got : left;
  square[kLowerRight] = lower ? right : got;
}

/// The thread's pair of the identity, in a square.
__device__ __forceinline__ float2 identity_pair(int pair) {
  const int depth = pair == kUpperLeft || pair == kLowerRight ? lane() / 4 - lane() % 4 * 2 : -1;
  return {depth == 0 ? 1.0F : 0.0F, depth == 1 ? 1.0F : 0.0F};
}

/// Turns the warp's diagonal square from N into C.
template <class T>
__device__ __forceinline__ void solve_square(float2 (&square)[4], const TokenVector& beta, RowValues row_beta,
                                             Corner* scratch) {
  const float2 right_beta =
      *reinterpret_cast<const float2*>(beta.values + TokenVector::place(16 * warp() + column_of(2)));
  const std::uint32_t unsolved[2] = {transpose_matrix(pack<T>(square[kLowerLeft])), 0};
  solve_corners(square, beta.values + 16 * warp(), scratch);
  const float2 one = identity_pair(kUpperLeft);
  const std::uint32_t upper[2] = {transpose_matrix(pack<T>(one - square[kUpperLeft] * row_beta.x[0])), 0};
  std::uint32_t left[4] = {pack<T>(one - square[kLowerRight] * right_beta), 0, 0, 0};
  float halfway[4] = {};
  mma_16x8<T>(halfway, left, unsolved);
  left[0] = pack<T>(halfway[0], halfway[1]);
  float solved[4] = {};
  mma_16x8<T>(solved, left, upper);
  square[kLowerLeft] = {solved[0], solved[1]};
}

/// Stores C in `tile`, given N. The diagonal of `block` is ignored.
template <class V>
__device__ __forceinline__ void store_coupling(Block block, const TokenVector& beta, Tile& tile,
                                               int own_square) {
  using T = typename V::Operand;
  using Backend = typename V::Backend;
  const RowValues row_beta = beta.rows();
  float2 diagonal[4] = {};
  unrolled<kPairs>([&](int p) {
    if (p / 4 == own_square) diagonal[p % 4] = pair_of(block, p);
  });
  solve_square<T>(diagonal, beta, row_beta, reinterpret_cast<Corner*>(tile.cells + 16 * 8 * own_square));

  const auto store_with_diagonal = [&](auto pair_at) {
    std::uint32_t square[4];
    unrolled<4>([&](int p) { square[p] = pack<T>(pair_at(p)); });
    __syncwarp();
    store<Backend>(tile, rounded<T>(block));
    __syncwarp();
    typename Backend::template SquareWriter<false>{tile, steady_warp(), steady_warp()}.write(0, 0, square);
  };
  // For now, the tile gets N below the diagonal squares, and I - beta C in them.
  store_with_diagonal([&](int p) { return identity_pair(p) - diagonal[p] * row_beta.x[p % 2]; });
  block = {};
  const ColumnValues column_beta = beta.columns();
  const float4 own_beta = reinterpret_cast<const float4*>(beta.values)[4 * warp() + lane() % 4];
  sync_score_group();

  const auto squares = right_squares(tile);
  RightSquare own_row[3];
  RightSquare above[3][3];
  unrolled<3>([&](int k) {
    own_row[k] = right_square(squares, own_square, k);
    unrolled<3>([&](int j) {
      if (j <= k) above[k][j] = right_square(squares, k, j);
    });
  });
  std::uint32_t left[4];
  unrolled<4>([&](int p) {
    left[p] = pack<T>(identity_pair(p) - diagonal[p] * (p < 2 ? float2{own_beta.x, own_beta.y}
                                                              : float2{own_beta.z, own_beta.w}));
  });
  unrolled<3>([&](int back) {
    if (2 - back < own_square) add_square<T>(block.x + 8 * (2 - back), left, own_row[2 - back]);
  });
  unrolled<3>([&](int back) {
    const int k = 2 - back;
    if (k >= own_square) return;
    unrolled<4>([&](int p) { left[p] = pack<T>(pair_of(block, 4 * k + p)); });
    unrolled<8>([&](int i) { block.x[8 * k + i] = 0; });
    add_square<T>(block.x + 8 * k, left, above[k][k]);
    unrolled<4>(
        [&](int p) { left[p] = pack<T>(pair_of(block, 4 * k + p) * column_beta[4 * k + p] * -1.0F); });
    unrolled<2>([&](int further) {
      const int j = k - 1 - further;
      if (j >= 0) add_square<T>(block.x + 8 * j, left, above[k][j]);
    });
  });
  sync_score_group();
  store_with_diagonal([&](int p) { return diagonal[p]; });
}

}  // namespace gdncheck::kernels::cuda::chunked
