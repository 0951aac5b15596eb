#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// Turns input tiles into operands, in place, by single warps. Rows past the end of the sequence become zeros.
namespace gdncheck::kernels::cuda::chunked {

constexpr int kStripRows = 8;
constexpr int kStrips = kChunk / kStripRows;

/// A lane's quarter of one row of q or k.
struct QuarterRow {
  Cell cells[4];
};

/// Where a lane's quarter rows are. Strips are counted through q, then k.
class QuarterRows {
 public:
  __device__ __forceinline__ explicit QuarterRows(Tile (&qk)[2][2]) : tiles_(reinterpret_cast<char*>(qk)) {
    const unsigned own = lane() / 16 * sizeof(Tile) + lane() % 8 * 128 + ((lane() & 8) / 2 ^ lane() % 8) * 16;
    unrolled<4>([&](int c) { bytes_[c] = own ^ c * 16; });
  }

  __device__ __forceinline__ uint4& cell(unsigned strip, int index) const {
    return *reinterpret_cast<uint4*>(tiles_ + (strip + (strip & kStrips)) * kStripRows * 128 + bytes_[index]);
  }

  __device__ __forceinline__ QuarterRow read(int strip) const {
    QuarterRow own;
    unrolled<4>([&](int c) { own.cells[c] = bits_as<Cell>(cell(strip, c)); });
    return own;
  }

 private:
  char* tiles_;
  unsigned bytes_[4];
};

/// Zeroes what strips [first, last) have past `rows`.
__device__ __forceinline__ void zero_strips(const QuarterRows& quarters, int first, int last, int rows) {
  if (rows < kChunk) {
#pragma unroll 1
    for (int strip = first; strip < last; ++strip) {
      if (strip % kStrips * kStripRows + lane() % 8 < rows) continue;
      unrolled<4>([&](int c) { quarters.cell(strip, c) = {}; });
    }
  }
}

/// Applies l2norm to strips [first, last), and puts their columns in the order of key_of. Without l2norm,
/// it raises extremes.lengths instead. `factors`, if given, gets what each row was multiplied by.
template <class V>
__device__ __forceinline__ void convert_keys(Tile (&qk)[2][2], int first, int last, int rows, bool l2norm,
                                             Extremes& extremes, float* factors = nullptr) {
  new_phase();
  const QuarterRows quarters(qk);
  zero_strips(quarters, first, last, rows);
  QuarterRow next = quarters.read(first);
#pragma unroll 1
  for (int strip = first; strip < last; ++strip) {
    const QuarterRow own = next;
    float2 pairs[16];
    unrolled<16>([&](int i) { pairs[i] = unpack<typename V::Input>(own.cells[i % 4].words[i / 4]); });

    float factor = 1;
    if constexpr (V::kScaled) {
      float sums[4] = {};
      unrolled<16>([&](int i) { add_dot(sums[i % 4], pairs[i], pairs[i]); });
      const float quarter = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      const float others[3] = {__shfl_xor_sync(kAllLanes, quarter, 8),
                               __shfl_xor_sync(kAllLanes, quarter, 16),
                               __shfl_xor_sync(kAllLanes, quarter, 24)};
      const float squared = (quarter + others[0]) + (others[1] + others[2]) + l2norm_epsilon;
      factor = fast_rsqrt(squared);
      if (!std::is_same_v<typename V::Input, __nv_bfloat16> && !l2norm) {
        const float length = warp_largest(squared * factor);
        if (lane() == 0)
          atomicMax(reinterpret_cast<int*>(extremes.lengths + strip / kStrips), bits_as<int>(length));
        factor = 1;
      }
    }
    if (factors != nullptr && lane() < kStripRows) factors[kStripRows * strip + lane()] = factor;
    unrolled<4>([&](int c) {
      // By now there are registers for the next strip.
      if (c == 2) next = quarters.read(std::min(strip + 1, last - 1));
      Cell cell;
      unrolled<4>([&](int w) {
        cell.words[w] =
            V::kScaled ? pack<typename V::Operand>(pairs[4 * c + w] * factor) : own.cells[w].words[c];
      });
      quarters.cell(strip, c) = bits_as<uint4>(cell);
    });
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
  using Input = typename V::Input;
  if (rows < kChunk) {
    for (Tile& tile : tiles) zero_from(tile, rows);
    __syncwarp();
  }
  if (!V::kScaled) return 0;
  std::uint32_t largest[2] = {};
  for_each_cell<4>(tiles, rows, [&](const Cell& cell, uint4& /*place*/) {
    unrolled<4>([&](int w) { largest[w % 2] = larger_magnitudes<Input>(largest[w % 2], cell.words[w]); });
  });
  const float2 pair = unpack<Input>(larger_magnitudes<Input>(largest[0], largest[1]));
  return warp_largest(fmaxf(fabsf(pair.x), fabsf(pair.y)));
}

}  // namespace gdncheck::kernels::cuda::chunked
