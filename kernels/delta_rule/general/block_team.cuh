#pragma once

#include "kernels/delta_rule/general/workspace.hpp"

namespace gdncheck::kernels::general {

/// A team of one block of GPU threads. Its matrices are in global memory, and small enough to stay cached.
class BlockTeam {
 public:
  static constexpr int warps = 16;
  static constexpr int threads = 32 * warps;

  template <class Function>
  __device__ void for_each(int count, Function function) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += threads) function(i);
    __syncthreads();
  }

  template <class Function>
  __device__ void for_each(int rows, int columns, Function function) {
#pragma unroll 1
    for (int i = warp(); i < rows; i += warps) {
#pragma unroll 1
      for (int j = lane(); j < columns; j += 32) function(i, j);
    }
    __syncthreads();
  }

  template <class Term, class Use>
  __device__ void sum_rows(int rows, int columns, Term term, Use use) {
#pragma unroll 1
    for (int i = warp(); i < rows; i += warps) {
      float sum = 0;
#pragma unroll 1
      for (int j = lane(); j < columns; j += 32) sum += term(i, j);
      for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
      if (lane() == 0) use(i, sum);
    }
    __syncthreads();
  }

  __device__ __noinline__ static void multiply(Product product) {
    for (int row = 0; row < product.rows; row += tile_rows) {
      for (int column = 0; column < product.columns; column += tile_columns)
        multiply_tile(product, row, column);
    }
    __syncthreads();
  }

  /// Replaces a strictly lower triangular L with the inverse of I + L. Each lane solves for one column.
  __device__ __noinline__ static void invert_unit_lower(Matrix matrix, int size) {
    static_assert(chunk_rows == 32);
    __shared__ float lower[chunk_rows][chunk_rows];
    for (int i = warp(); i < chunk_rows; i += warps)
      lower[i][lane()] = i < size && lane() < i ? matrix(i, lane()) : 0;
    __syncthreads();
    if (warp() == 0) {
      float column[chunk_rows];
#pragma unroll
      for (int i = 0; i < chunk_rows; ++i) {
        if (i >= size) break;
        column[i] = i == lane() ? 1 : 0;
#pragma unroll
        for (int earlier = 0; earlier < i; ++earlier) column[i] -= lower[i][earlier] * column[earlier];
        matrix(i, lane()) = column[i];
      }
    }
    __syncthreads();
  }

 private:
  static constexpr int tile_rows = 32;
  static constexpr int tile_columns = 128;
  static constexpr int tile_depth = 32;

  __device__ static int warp() { return static_cast<int>(threadIdx.x / 32); }
  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  /// Copies the block of `factor` at (row, column), with zeros past its edges. Lanes follow memory order.
  template <int Rows, int Stride>
  __device__ static void stage(float (&tile)[Rows][Stride], Factor factor, int row, int column, int rows,
                               int columns) {
    constexpr int tile_width = Stride - 1;
#pragma unroll
    for (int pass = 0; pass < Rows * tile_width / threads; ++pass) {
      const int index = pass * threads + static_cast<int>(threadIdx.x);
      const int i = factor.transposed ? index % Rows : index / tile_width;
      const int j = factor.transposed ? index / Rows : index % tile_width;
      __builtin_assume(__isGlobal(factor.matrix.data));  // so loads may pass the stores to `tile`
      const int offset = factor.transposed ? (column + j) * factor.matrix.stride + row + i
                                           : (row + i) * factor.matrix.stride + column + j;
      const bool inside = row + i < rows && column + j < columns;
      tile[i][j] = inside ? factor.matrix.data[offset] : 0;
    }
  }

  __device__ static void multiply_tile(const Product& product, int row, int column) {
    // The odd strides spread a transposed copy over all banks.
    __shared__ float left[tile_rows][tile_depth + 1];
    __shared__ float right[tile_depth][tile_columns + 1];
    constexpr int own_rows = tile_rows / warps;
    constexpr int own_columns = tile_columns / 32;
    float sums[own_rows][own_columns] = {};
    for (int depth = 0; depth < product.depth; depth += tile_depth) {
      stage(left, product.left, row, depth, product.rows, product.depth);
      stage(right, product.right, depth, column, product.depth, product.columns);
      __syncthreads();
      const int steps = row + warp() < product.rows ? min(tile_depth, product.depth - depth) : 0;
#pragma unroll 4
      for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int own = 0; own < own_rows * own_columns; ++own) {
          const int i = own / own_columns;
          const int j = own % own_columns;
          sums[i][j] += left[warp() + i * warps][step] * right[step][lane() + j * 32];
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int own = 0; own < own_rows * own_columns; ++own) {
      const int i = row + warp() + own / own_columns * warps;
      const int j = column + lane() + own % own_columns * 32;
      if (i >= product.rows || j >= product.columns) continue;
      const float sum = sums[own / own_columns][own % own_columns];
      product.result(i, j) =
          product.base.data == nullptr ? sum : sum + product.base_weight * product.base(i, j);
    }
  }
};

}  // namespace gdncheck::kernels::general
