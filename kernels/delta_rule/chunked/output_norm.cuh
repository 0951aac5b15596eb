#pragma once

#include "kernels/common/pack.hpp"
#include "kernels/delta_rule/chunked/mma_backend.cuh"

// The mixer's gated norm, applied to O on its way out. O is rounded first, as it is between separate kernels.
namespace gdncheck::kernels::cuda::chunked {

/// For one cell of each head.
template <class T>
class CellNorm {
 public:
  __device__ __forceinline__ CellNorm(const Pass& pass, int index) : pass_(pass), weight_{} {
    if (8 * index >= pass.in.value_dim) return;
    with_elements(pass.norm.weight, pass.norm.weight_dtype, [&]<class Weight>(const Weight* weight) {
      weight_ = Pack<Weight, 8>::read(weight + 8 * index).floats();
    });
  }

  static __device__ __forceinline__ float squares(const Cell& o) {
    float sum = 0;
    unrolled<4>([&](int w) { add_dot(sum, unpack<T>(o.words[w]), unpack<T>(o.words[w])); });
    return sum;
  }

  /// `head_squares` is the sum of `squares` over the head.
  __device__ __forceinline__ uint4 applied(Cell o, const Cell& z, float head_squares) const {
    const float scale = fast_rsqrt(fmaf(head_squares, pass_.norm.per_value, pass_.norm.epsilon));
    unrolled<4>([&](int w) {
      const float2 gate = unpack<T>(z.words[w]);
      const float2 weighted{weight_[2 * w] * silu(gate.x), weight_[2 * w + 1] * silu(gate.y)};
      o.words[w] = pack<T>(unpack<T>(o.words[w]) * weighted * scale);
    });
    return bits_as<uint4>(o);
  }

 private:
  const Pass& pass_;
  Floats<8> weight_;
};

/// Where a chunk's output goes.
struct OutputPlace {
  int token, head, rows;
};

/// By one warp.
__device__ __forceinline__ void prefetch_gates(const HeadRows& z, OutputPlace place) {
  const int index = lane() % 2 * 8;
#pragma unroll 1
  for (int row = lane() / 2; row < place.rows && index < z.width; row += 16)
    prefetch_line(z.cell(place.token + row, place.head, index));
}

/// One of three warps' share of a chunk. It takes four rows at a time, and half of the warp takes each row.
template <class T>
class NormedRows {
 public:
  __device__ __forceinline__ NormedRows(const OutputPlace& place, int share)
      : place_(place), first_(4 * share) {}

  /// Each thread copies just the cells that it will read. In registers, it would wait for each in turn.
  __device__ __forceinline__ void load_gates(Tile (&gates)[2], const HeadRows& z) const {
    const uint4* from = z.cell(place_.token + row_of(first_), place_.head, index());
    const int left = exists(row_of(first_), z) ? place_.rows - row_of(first_) : 0;
    // Rows that are eight apart have the same swizzle.
    uint4* const to[4] = {&cell(gates, row_of(first_)), &cell(gates, row_of(first_) + 2),
                          &cell(gates, row_of(first_) + kStep), &cell(gates, row_of(first_) + kStep + 2)};
    unrolled<12>([&](int i) {
      const int further = i / 2 * kStep + i % 2 * 2;
      if (further < left) copy_async(to[i % 4] + i / 4 * 2 * kStep * 8, from + further * z.stride, true);
    });
  }

  __device__ __forceinline__ void store(const CellNorm<T>& norm, const HeadRows& y, Tile (&o)[2],
                                        Tile (&gates)[2]) const {
    uint4* to = y.cell(place_.token + row_of(first_), place_.head, index());
    wait_for_copies();
#pragma unroll 1
    for (int first = first_; first < place_.rows; first += kStep, to += kStep * y.stride) {
      const int row = row_of(first);
      Cell cells[2];
      Cell z[2];
      float squares[2];
      unrolled<2>([&](int i) { cells[i] = bits_as<Cell>(cell(o, row + 2 * i)); });
      unrolled<2>([&](int i) { z[i] = bits_as<Cell>(cell(gates, row + 2 * i)); });
      unrolled<2>([&](int i) { squares[i] = CellNorm<T>::squares(cells[i]); });
      unrolled<8>([&](int i) { squares[i % 2] += __shfl_xor_sync(kAllLanes, squares[i % 2], 1 << i / 2); });
      unrolled<2>([&](int i) {
        const uint4 result = norm.applied(cells[i], z[i], squares[i]);
        if (exists(row + 2 * i, y)) __stcs(to + 2 * i * y.stride, result);
      });
    }
  }

 private:
  static constexpr int kStep = 3 * 4;

  static __device__ __forceinline__ int index() { return lane() % 16; }
  static __device__ __forceinline__ int row_of(int first) { return first + lane() / 16; }
  static __device__ __forceinline__ uint4& cell(Tile (&tiles)[2], int row) {
    return tiles[index() / 8].cell(row, index() % 8);
  }
  __device__ __forceinline__ bool exists(int row, const HeadRows& tensor) const {
    return row < place_.rows && index() < tensor.width;
  }

  OutputPlace place_;
  int first_;
};

}  // namespace gdncheck::kernels::cuda::chunked
