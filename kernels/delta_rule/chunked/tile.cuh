#pragma once

#include "kernels/delta_rule/chunked/ptx.cuh"
#include "kernels/delta_rule/chunked/workspace.hpp"

// 64x64 matrices: a Tile in shared memory, a Block or Fragment in the registers of one warpgroup.
// wgmma and mma.sync lay registers out alike, which lets both paths share everything built on these.
namespace gdncheck::kernels::cuda::chunked {

constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kGroupThreads = 128;

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % 32); }
/// Within the warpgroup.
__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / 32 % 4); }
/// The shuffle tells the compiler that a whole warp agrees.
__device__ __forceinline__ int warpgroup() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kGroupThreads), 0);
}

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
__device__ __forceinline__ std::uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return bits_as<std::uint32_t>(__floats2half2_rn(low, high));
  } else {
    return bits_as<std::uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

template <class T>
__device__ __forceinline__ float2 unpack(std::uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(bits_as<__half2>(pair));
  } else {
    return {bits_as<float>(pair << 16), bits_as<float>(pair & 0xffff0000U)};
  }
}

template <class T>
__device__ __forceinline__ std::uint32_t pack(float2 pair) {
  return pack<T>(pair.x, pair.y);
}

__device__ __forceinline__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ __forceinline__ float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ __forceinline__ float2 operator*(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }
__device__ __forceinline__ float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }

/// Eight 16-bit elements.
struct Cell {
  std::uint32_t words[4];
};

template <class From, class To>
__device__ __forceinline__ Cell converted(Cell cell, float factor) {
  for (std::uint32_t& word : cell.words) word = pack<To>(unpack<From>(word) * factor);
  return cell;
}

constexpr int kTileCells = kChunk * 8;

/// 16-bit elements, in cells of eight, with the 128-byte swizzle that TMA writes and wgmma reads.
struct alignas(1024) Tile {
  uint4 cells[kTileCells];

  __device__ __forceinline__ uint4& cell(int row, int index) { return cells[row * 8 + (index ^ (row & 7))]; }
  __device__ __forceinline__ const uint4& cell(int row, int index) const {
    return cells[row * 8 + (index ^ (row & 7))];
  }

  /// This lane's row for load_matrices of the 16x16 square at (row, column), counted in squares.
  /// Its four matrices come upper left, lower left, upper right, lower right, or with the middle two swapped.
  template <bool kSwapped>
  __device__ __forceinline__ const uint4* square(int row, int column) const {
    const int second = lane() >> 3 & 1;
    const int third = lane() >> 4;
    return &cell(16 * row + 8 * (kSwapped ? third : second) + (lane() & 7),
                 2 * column + (kSwapped ? second : third));
  }
};

struct Transposed {
  const Tile& tile;
};
__device__ __forceinline__ Transposed transposed(const Tile& tile) { return {tile}; }

/// A thread holds 16 pairs of neighbouring columns: pair p is in row row_of(p) from column column_of(p).
constexpr int kPairs = 16;
__device__ __forceinline__ int row_of(int pair) { return 16 * warp() + lane() / 4 + 8 * (pair % 2); }
__device__ __forceinline__ int column_of(int pair) { return 8 * (pair / 2) + 2 * (lane() % 4); }
/// In q, k and the state, a tile's columns hold the keys in this order. It gives a thread runs of eight
/// neighbouring keys, so that it can store dq and dk 16 bytes at a time.
__device__ __forceinline__ int key_of(int pair) {
  return 32 * (pair / 8) + 8 * (lane() % 4) + pair / 2 % 4 * 2;
}

struct Block {
  float x[2 * kPairs];
};

struct Fragment {
  std::uint32_t x[kPairs];
};

__device__ __forceinline__ float2 pair_of(const Block& block, int pair) {
  return {block.x[2 * pair], block.x[2 * pair + 1]};
}

__device__ __forceinline__ void set_pair(Block& block, int pair, float2 values) {
  block.x[2 * pair] = values.x;
  block.x[2 * pair + 1] = values.y;
}

/// Calls `body` with each index in turn, unrolled so that register arrays stay in registers.
template <int kCount, class Body>
__device__ __forceinline__ void unrolled(Body body) {
#pragma unroll
  for (int index = 0; index < kCount; ++index) body(index);
}

__device__ __forceinline__ float2 column_values(const float* vector, int pair) {
  return *reinterpret_cast<const float2*>(vector + column_of(pair));
}

__device__ __forceinline__ void scale(Block& block, float factor) {
  unrolled<2 * kPairs>([&](int i) { block.x[i] *= factor; });
}

/// Among the thread's elements. Ignores NaN.
__device__ __forceinline__ float largest_magnitude(const Block& block) {
  float largest[2] = {};
  unrolled<2 * kPairs>([&](int i) { largest[i % 2] = fmaxf(largest[i % 2], fabsf(block.x[i])); });
  return fmaxf(largest[0], largest[1]);
}

__device__ __forceinline__ void scale_columns(Block& block, const float* factors) {
  unrolled<kPairs>([&](int p) { set_pair(block, p, pair_of(block, p) * column_values(factors, p)); });
}

template <class T>
__device__ __forceinline__ Fragment rounded(const Block& block, float factor = 1) {
  Fragment fragment;
  unrolled<kPairs>(
      [&](int p) { fragment.x[p] = pack<T>(block.x[2 * p] * factor, block.x[2 * p + 1] * factor); });
  return fragment;
}

template <class T>
__device__ __forceinline__ Fragment rounded_columns(Block block, const float* factors, float sign = 1) {
  scale_columns(block, factors);
  return rounded<T>(block, sign);
}

__device__ __forceinline__ Fragment load(const Tile& tile) {
  Fragment fragment;
  unrolled<4>([&](int s) { load_matrices<false>(fragment.x + 4 * s, tile.square<false>(warp(), s)); });
  return fragment;
}

__device__ __forceinline__ Fragment load(Transposed view) {
  Fragment fragment;
  unrolled<4>([&](int s) { load_matrices<true>(fragment.x + 4 * s, view.tile.square<true>(s, warp())); });
  return fragment;
}

/// sum (16x16) += a times one square of `b`, by one warp.
template <class T>
__device__ __forceinline__ void add_square(float* sum, const std::uint32_t* a, const Tile& b, int row,
                                           int column) {
  std::uint32_t square[4];
  load_matrices<true>(square, b.square<false>(row, column));
  unrolled<2>([&](int n) { mma_16x8<T>(sum + 4 * n, a, square + 2 * n); });
}

template <class T>
__device__ __forceinline__ void add_square(float* sum, const std::uint32_t* a, Transposed b, int row,
                                           int column) {
  std::uint32_t square[4];
  load_matrices<false>(square, b.tile.square<true>(column, row));
  unrolled<2>([&](int n) { mma_16x8<T>(sum + 4 * n, a, square + 2 * n); });
}

/// Adds up the four lanes that share a row.
__device__ __forceinline__ float row_total(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

// Sums of the other lanes' values. They never include the lane's own, so nothing cancels.

__device__ __forceinline__ float sum_of_lanes_below(float value) {
  unrolled<5>([&](int round) {
    const float other = __shfl_up_sync(kAllLanes, value, 1 << round);
    if (lane() >= 1 << round) value += other;
  });
  value = __shfl_up_sync(kAllLanes, value, 1);
  return lane() == 0 ? 0 : value;
}

__device__ __forceinline__ float sum_of_lanes_above(float value) {
  return __shfl_xor_sync(kAllLanes, sum_of_lanes_below(__shfl_xor_sync(kAllLanes, value, 31)), 31);
}

__device__ __forceinline__ float warp_total(float value) {
  unrolled<5>([&](int round) { value += __shfl_xor_sync(kAllLanes, value, 1 << round); });
  return value;
}

/// One number for each of the thread's two rows.
struct RowValues {
  float x[2];
};

__device__ __forceinline__ RowValues operator+(RowValues a, RowValues b) {
  return {a.x[0] + b.x[0], a.x[1] + b.x[1]};
}
__device__ __forceinline__ RowValues operator*(RowValues a, RowValues b) {
  return {a.x[0] * b.x[0], a.x[1] * b.x[1]};
}
__device__ __forceinline__ RowValues operator*(RowValues a, float b) { return {a.x[0] * b, a.x[1] * b}; }

__device__ __forceinline__ void scale_rows(Block& block, RowValues factors) {
  unrolled<kPairs>([&](int p) { set_pair(block, p, pair_of(block, p) * factors.x[p % 2]); });
}

/// One lane in four holds the diagonal elements of its two rows.
__device__ __forceinline__ bool holds_diagonal() { return lane() / 8 == lane() % 4; }

/// Meaningful where holds_diagonal().
__device__ __forceinline__ RowValues diagonal_of(const Block& block) {
  RowValues diagonal{};
  unrolled<4>([&](int square) {
    unrolled<2>([&](int r) {
      const float2 pair = pair_of(block, 4 * square + 3 * r);
      if (square == warp()) diagonal.x[r] = lane() / 4 % 2 == 0 ? pair.x : pair.y;
    });
  });
  return diagonal;
}

__device__ __forceinline__ RowValues row_values(const float* vector) {
  return {vector[row_of(0)], vector[row_of(1)]};
}

/// Adds up each row across its lanes and writes it to `vector`.
__device__ __forceinline__ void store_row_totals(float* vector, RowValues partial) {
  unrolled<2>([&](int r) {
    const float total = row_total(partial.x[r]);
    if (lane() % 4 == 0) vector[row_of(r)] = total;
  });
}

/// The thread's share of each row's dot product.
template <class T>
__device__ __forceinline__ RowValues row_dots(const Block& block, const Fragment& fragment) {
  float even[2] = {};
  float odd[2] = {};
  unrolled<kPairs>([&](int p) {
    const float2 value = unpack<T>(fragment.x[p]);
    even[p % 2] += block.x[2 * p] * value.x;
    odd[p % 2] += block.x[2 * p + 1] * value.y;
  });
  return {even[0] + odd[0], even[1] + odd[1]};
}

}  // namespace gdncheck::kernels::cuda::chunked
