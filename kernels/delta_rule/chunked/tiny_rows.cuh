#pragma once

#include "kernels/delta_rule/chunked/output_norm.cuh"
#include "kernels/delta_rule/chunked/square.cuh"
#include "kernels/delta_rule/chunked/task.cuh"

// One head's rows of a tiny sequence, in the registers of one warp. They are multiplied just as they were
// loaded: a sum over columns does not care about their order, and mixing rows leaves each column in its
// place.
namespace gdncheck::kernels::cuda::chunked {

struct TinySpan {
  int token, rows;
};

template <class T>
struct TinyRows {
  Cell cells[4][2];  // every fourth cell of the thread's two rows

  /// Calls `visit` with the thread's row, 0 or 1, and the place of its cell `i`, if that exists.
  template <class Visit>
  static __device__ __forceinline__ void for_cells(const HeadRows& tensor, TinySpan span, int head, int i,
                                                   Visit visit) {
    const int index = 4 * i + lane() % 4;
    unrolled<2>([&](int r) {
      const int row = Square::row(2 * r);
      if (row < span.rows && index < tensor.width) visit(r, *tensor.cell(span.token + row, head, index));
    });
  }

  __device__ __forceinline__ TinyRows(const HeadRows& from, TinySpan span, int head) : cells{} {
    unrolled<4>([&](int i) {
      for_cells(from, span, head, i, [&](int r, uint4 cell) { cells[i][r] = bits_as<Cell>(cell); });
    });
  }
};

/// a b^T
template <class T>
__device__ __forceinline__ Square row_products(const TinyRows<T>& a, const TinyRows<T>& b) {
  Square sum{};
  unrolled<8>([&](int k) {
    const Cell(&rows)[2] = a.cells[k / 2];
    const int w = k % 2 * 2;
    const std::uint32_t left[4] = {rows[0].words[w], rows[1].words[w], rows[0].words[w + 1],
                                   rows[1].words[w + 1]};
    unrolled<2>([&](int n) { mma_16x8<T>(sum.x + 4 * n, left, b.cells[k / 2][n].words + w); });
  });
  return sum;
}

/// Calls `visit(i, cells)` with the thread's cells of the sum of each of `weights` times its `rows`.
template <class T, int kTerms, class Visit>
__device__ __forceinline__ void mix_rows(const Square (&weights)[kTerms], const TinyRows<T> (&rows)[kTerms],
                                         Visit visit) {
  float unit = 1;
  if constexpr (std::is_same_v<T, __half>) {
    float largest = 0;
    unrolled<8 * kTerms>([&](int i) { largest = fmaxf(largest, fabsf(weights[i / 8].x[i % 8])); });
    unit = unit_for(warp_largest(largest));
  }
  Split<T> left[kTerms];
  unrolled<kTerms>([&](int term) { left[term] = Split<T>(weights[term], per(unit)); });
  unrolled<4>([&](int i) {
    Cell results[2];
    unrolled<4>([&](int w) {
      float sum[4] = {};
      unrolled<kTerms>([&](int term) {
        const Cell(&cells)[2] = rows[term].cells[i];
        const std::uint32_t right[2] = {transpose_matrix(cells[0].words[w]),
                                        transpose_matrix(cells[1].words[w])};
        mma_16x8<T>(sum, left[term].low, right);
        mma_16x8<T>(sum, left[term].high, right);
      });
      unrolled<2>([&](int r) { results[r].words[w] = pack<T>(sum[2 * r] * unit, sum[2 * r + 1] * unit); });
    });
    visit(i, results);
  });
}

template <class T, int kTerms>
__device__ __forceinline__ void write_mixture(const HeadRows& to, TinySpan span, int head,
                                              const Square (&weights)[kTerms],
                                              const TinyRows<T> (&rows)[kTerms]) {
  mix_rows(weights, rows, [&](int i, const Cell(&results)[2]) {
    TinyRows<T>::for_cells(to, span, head, i, [&](int r, uint4& cell) { cell = bits_as<uint4>(results[r]); });
  });
}

/// Likewise, through the mixer's gated norm.
template <class T>
__device__ __forceinline__ void write_normed_mixture(const HeadRows& to, TinySpan span, int head,
                                                     const Square (&weights)[1], const TinyRows<T> (&rows)[1],
                                                     const TinyRows<T>& z, const Pass& pass) {
  Cell o[4][2];
  float squares[2] = {};
  mix_rows(weights, rows, [&](int i, const Cell(&results)[2]) {
    unrolled<2>([&](int r) {
      o[i][r] = results[r];
      squares[r] += CellNorm<T>::squares(results[r]);
    });
  });
  unrolled<4>([&](int i) { squares[i % 2] += __shfl_xor_sync(kAllLanes, squares[i % 2], 1 << i / 2); });
  unrolled<4>([&](int i) {
    const CellNorm<T> norm(pass, 4 * i + lane() % 4);
    TinyRows<T>::for_cells(to, span, head, i, [&](int r, uint4& cell) {
      cell = norm.applied(o[i][r], z.cells[i][r], squares[r]);
    });
  });
}

}  // namespace gdncheck::kernels::cuda::chunked
