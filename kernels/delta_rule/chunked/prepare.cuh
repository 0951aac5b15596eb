#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// Turns input tiles into operands, in place, by one warpgroup. Rows past the end of the sequence become
// zeros.
namespace gdncheck::kernels::cuda::chunked {

/// Each thread takes one tile's share of one row.
struct HalfRow {
  Cell cells[8];

  static __device__ __forceinline__ int row() { return 16 * warp() + lane() % 16; }
  static __device__ __forceinline__ int half() { return lane() / 16; }

  static __device__ __forceinline__ HalfRow read(const Tile (&tiles)[2], int rows) {
    HalfRow own{};
    if (row() < rows) unrolled<8>([&](int c) { own.cells[c] = bits_as<Cell>(tiles[half()].cell(row(), c)); });
    return own;
  }

  __device__ __forceinline__ void write(Tile (&tiles)[2]) const {
    unrolled<8>([&](int c) { tiles[half()].cell(row(), c) = bits_as<uint4>(cells[c]); });
  }

  __device__ __forceinline__ std::uint32_t word(int index) const { return cells[index / 4].words[index % 4]; }

  template <class From, class To>
  __device__ __forceinline__ void convert(float factor) {
    unrolled<8>([&](int c) { cells[c] = converted<From, To>(cells[c], factor); });
  }

  /// Ignores NaN.
  template <class T>
  __device__ __forceinline__ float largest_magnitude() const {
    Pair<T> largest[2] = {bits_as<Pair<T>>(0U), bits_as<Pair<T>>(0U)};
    unrolled<32>(
        [&](int i) { largest[i % 2] = __hmax2(largest[i % 2], __habs2(bits_as<Pair<T>>(word(i)))); });
    const float2 pair = unpack<T>(bits_as<std::uint32_t>(__hmax2(largest[0], largest[1])));
    return fmaxf(pair.x, pair.y);
  }

  /// Of the whole row.
  template <class T>
  __device__ __forceinline__ float squared_length() const {
    float sums[4] = {};
    unrolled<32>([&](int i) {
      const float2 pair = unpack<T>(word(i));
      sums[i % 2] += pair.x * pair.x;
      sums[2 + i % 2] += pair.y * pair.y;
    });
    const float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return sum + __shfl_xor_sync(kAllLanes, sum, 16);
  }
};

/// Of the thread's row of q or k.
struct RowNorm {
  float factor;  // that the row was multiplied by
  float length;  // at most, afterwards
};

/// Applies l2norm to q or k, and puts its columns in the order of key_of.
template <class V>
__device__ __forceinline__ RowNorm prepare_keys(Tile (&tiles)[2], int rows, bool l2norm) {
  HalfRow own = HalfRow::read(tiles, rows);
  RowNorm norm{1, 1};
  if constexpr (V::kScaled) {
    const float squared = own.squared_length<typename V::Input>();
    if (l2norm) {
      norm.factor = rsqrtf(squared + l2norm_epsilon);
    } else {
      norm.length = sqrtf(squared);
    }
    own.convert<typename V::Input, typename V::Operand>(norm.factor);
  }
  HalfRow ordered;
  unrolled<32>(
      [&](int i) { ordered.cells[i / 4].words[i % 4] = own.word(i / 16 * 16 + i % 4 * 4 + i / 4 % 4); });
  ordered.write(tiles);
  return norm;
}

/// Y and X can exceed the state by the length of a key, and are then multiplied by beta.
__device__ __forceinline__ void offer_reach(Slot& slot, const RowNorm& key) {
  slot.extremes.reach.offer(fmaxf(key.length, 1) * fmaxf(fabsf(slot.gates.beta[HalfRow::row()]) / 2, 1));
}

/// The decay from a pair's two columns to its row, and 0 above the diagonal.
__device__ __forceinline__ float2 decays(const Gates& gates, const RowValues& levels, int pair) {
  const float2 from = column_values(gates.level, pair);
  const float to = levels.x[pair % 2];
  const int gap = row_of(pair) - column_of(pair);
  // Selecting first keeps the positive exponents above the diagonal from overflowing.
  return {fast_exp2(gap >= 0 ? to - from.x : -INFINITY), fast_exp2(gap >= 1 ? to - from.y : -INFINITY)};
}

__device__ __forceinline__ float2 off_diagonal(float2 values, int pair) {
  const int gap = row_of(pair) - column_of(pair);
  return {gap == 0 ? 0 : values.x, gap == 1 ? 0 : values.y};
}

/// Starts `result` = a b^T, over both halves of their rows.
template <class V>
__device__ __forceinline__ void start_row_products(Block& result, const Tile (&a)[2], const Tile (&b)[2]) {
  V::Backend::template product<typename V::Operand>(result, a[0], transposed(b[0]));
  V::Backend::template add_product<typename V::Operand>(result, a[1], transposed(b[1]));
}

}  // namespace gdncheck::kernels::cuda::chunked
