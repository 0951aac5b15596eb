#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// Turns input tiles into operands, in place, by single warps. Rows past the end of the sequence become zeros.
namespace gdncheck::kernels::cuda::chunked {

constexpr int kStripRows = 8;
constexpr int kStrips = kChunk / kStripRows;

/// A lane's quarter of one row of q or k. Strips are counted through q, then k.
struct QuarterRow {
  Cell cells[4];

  static __device__ __forceinline__ int row(int strip) { return strip % kStrips * kStripRows + lane() % 8; }

  static __device__ __forceinline__ uint4& place(Tile (&qk)[2][2], unsigned strip, unsigned cell) {
    const unsigned own = lane() / 16 * sizeof(Tile) + lane() % 8 * 128 + ((lane() & 8) / 2 ^ lane() % 8) * 16;
    const unsigned start = strip / kStrips * sizeof qk[0] + strip % kStrips * kStripRows * 128;
    return *reinterpret_cast<uint4*>(reinterpret_cast<char*>(qk) + start + (own ^ cell * 16));
  }

  static __device__ __forceinline__ QuarterRow read(Tile (&qk)[2][2], int strip) {
    QuarterRow own;
    unrolled<4>([&](int c) { own.cells[c] = bits_as<Cell>(place(qk, strip, c)); });
    return own;
  }
};

/// Applies l2norm to strips [first, last), and puts their columns in the order of key_of. Without l2norm,
/// it raises extremes.lengths instead. `factors`, if given, gets what each row was multiplied by.
template <class V>
__device__ __forceinline__ void convert_keys(Tile (&qk)[2][2], int first, int last, int rows, bool l2norm,
                                             Extremes& extremes, float* factors = nullptr) {
  QuarterRow next = QuarterRow::read(qk, first);
#pragma unroll 1
  for (int strip = first; strip < last; ++strip) {
    if (strip % kStrips * kStripRows + kStripRows > rows && QuarterRow::row(strip) >= rows) next = {};
    QuarterRow own;
    unrolled<16>([&](int i) { own.cells[i / 4].words[i % 4] = next.cells[i % 4].words[i / 4]; });
    float2 pairs[16];
    unrolled<16>([&](int i) { pairs[i] = unpack<typename V::Input>(own.cells[i / 4].words[i % 4]); });
    if (strip + 1 < last) next = QuarterRow::read(qk, strip + 1);

    float factor = 1;
    if constexpr (V::kScaled) {
      float2 sums[2] = {};
      unrolled<16>([&](int i) { sums[i % 2] = sums[i % 2] + pairs[i] * pairs[i]; });
      const float quarter = (sums[0].x + sums[0].y) + (sums[1].x + sums[1].y);
      const float others[3] = {__shfl_xor_sync(kAllLanes, quarter, 8),
                               __shfl_xor_sync(kAllLanes, quarter, 16),
                               __shfl_xor_sync(kAllLanes, quarter, 24)};
      const float squared = (quarter + others[0]) + (others[1] + others[2]) + l2norm_epsilon;
      factor = rsqrtf(squared);
      if (!std::is_same_v<typename V::Input, __nv_bfloat16> && !l2norm) {
        const float length = warp_largest(squared * factor);
        if (lane() == 0)
          atomicMax(reinterpret_cast<int*>(extremes.lengths + strip / kStrips), bits_as<int>(length));
        factor = 1;
      }
      unrolled<16>(
          [&](int i) { own.cells[i / 4].words[i % 4] = pack<typename V::Operand>(pairs[i] * factor); });
    }
    unrolled<4>([&](int c) { QuarterRow::place(qk, strip, c) = bits_as<uint4>(own.cells[c]); });
    if (factors != nullptr && lane() < kStripRows) factors[kStripRows * strip + lane()] = factor;
  }
}

/// Zeroes a tile from a row on. Whole rows are the same with and without the swizzle.
__device__ __forceinline__ void zero_from(Tile& tile, int row) {
#pragma unroll 1
  for (int i = 8 * row + lane(); i < kTileCells; i += 32) tile.cells[i] = {};
}

/// Calls `visit` with this lane's cells of the first `rows` rows, and perhaps some more.
template <int kCellsAtOnce, class Visit>
__device__ __forceinline__ void for_each_cell(Tile (&tiles)[2], int rows, Visit visit) {
#pragma unroll 1
  for (uint4* first = tiles[0].cells + lane(); rows > 0;
       first += 16 * kCellsAtOnce, rows -= 2 * kCellsAtOnce) {
    const auto place = [&](int c) -> uint4& { return first[c % 2 * kTileCells + c / 2 * 32]; };
    Cell cells[kCellsAtOnce];
    unrolled<kCellsAtOnce>([&](int c) { cells[c] = bits_as<Cell>(place(c)); });
    unrolled<kCellsAtOnce>([&](int c) { visit(cells[c], place(c)); });
  }
}

/// Zeroes the rows of v or dO past `rows`, and returns the largest magnitude in the others. Ignores NaN.
template <class V>
__device__ __forceinline__ float measure_values(Tile (&tiles)[2], int rows) {
  using Two = Pair<typename V::Input>;
  if (rows < kChunk) {
    for (Tile& tile : tiles) zero_from(tile, rows);
    __syncwarp();
  }
  if (!V::kScaled) return 0;
  auto highest = bits_as<Two>(0U);
  auto lowest = highest;
  for_each_cell<8>(tiles, rows, [&](const Cell& cell, uint4& /*place*/) {
    unrolled<4>([&](int w) {
      highest = __hmax2(highest, bits_as<Two>(cell.words[w]));
      lowest = __hmin2(lowest, bits_as<Two>(cell.words[w]));
    });
  });
  const float2 pair = unpack<typename V::Input>(bits_as<std::uint32_t>(__hmax2(highest, __hneg2(lowest))));
  return warp_largest(fabsf(fmaxf(pair.x, pair.y)));
}

}  // namespace gdncheck::kernels::cuda::chunked
