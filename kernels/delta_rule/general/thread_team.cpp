#include "kernels/delta_rule/general/thread_team.hpp"

#include <array>
#include <cstring>

#include "kernels/common/cpu.hpp"

namespace gdncheck::kernels::general {
namespace {

template <int Lanes>
struct Vector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attributes from an alias in a template.
  typedef float Type __attribute__((vector_size(Lanes * sizeof(float)), aligned(4), may_alias));

  static Type& at(Matrix matrix, int row, int column) {
    return *reinterpret_cast<Type*>(&matrix(row, column));
  }
};

/// One tile of the result, held in registers. The right factor is not transposed.
template <int Lanes, int Rows, int Vectors>
void multiply_tile(const Product& product, int row, int column) {
  using Lane = Vector<Lanes>;
  const Matrix left = product.left.matrix;
  const std::int64_t row_step = product.left.transposed ? 1 : left.stride;
  const std::int64_t depth_step = product.left.transposed ? left.stride : 1;
  typename Lane::Type sums[Rows][Vectors] = {};  // NOLINT(modernize-avoid-c-arrays): keeps the attributes
  for (int step = 0; step < product.depth; ++step) {
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      const float weight = left.data[(row + i) * row_step + step * depth_step];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] += weight * Lane::at(product.right.matrix, step, column + j * Lanes);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      if (product.base.data != nullptr) {
        sums[i][j] += product.base_weight * Lane::at(product.base, row + i, column + j * Lanes);
      }
      Lane::at(product.result, row + i, column + j * Lanes) = sums[i][j];
    }
  }
}

/// Covers the columns from `column` on with the widest tiles that fit the padded rows.
template <int Lanes, int Vectors>
void multiply_columns(const Product product, int column) {
  constexpr int tile_rows = 4;
  for (; column + Lanes * Vectors <= round_up(product.columns, Lanes); column += Lanes * Vectors) {
    int row = 0;
    for (; row + tile_rows <= product.rows; row += tile_rows) {
      multiply_tile<Lanes, tile_rows, Vectors>(product, row, column);
    }
    for (; row < product.rows; ++row) multiply_tile<Lanes, 1, Vectors>(product, row, column);
  }
  if constexpr (Vectors > 1) multiply_columns<Lanes, Vectors / 2>(product, column);
}

#ifdef __x86_64__
[[gnu::target("avx512f"), gnu::flatten]] void multiply_avx512(const Product& product) {
  multiply_columns<16, 4>(product, 0);
}

[[gnu::target("avx2,fma"), gnu::flatten]] void multiply_avx2(const Product& product) {
  multiply_columns<8, 2>(product, 0);
}
#endif

void multiply_with_widest_vectors(const Product& product) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    multiply_avx512(product);
    return;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    multiply_avx2(product);
    return;
  }
#endif
  multiply_columns<4, 2>(product, 0);
}

/// Works in blocks of four, so it may touch the padding of both matrices.
void transpose(Matrix source, int rows, int columns, Matrix target) {
  using Four = Vector<4>;
  const auto low = [](Four::Type a, Four::Type b) { return Four::Type{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four::Type a, Four::Type b) { return Four::Type{a[2], b[2], a[3], b[3]}; };
  for (int i = 0; i < rows; i += 4) {
    for (int j = 0; j < columns; j += 4) {
      const auto row = [&](int offset) { return Four::at(source, std::min(i + offset, rows - 1), j); };
      const auto even_low = low(row(0), row(2));
      const auto even_high = high(row(0), row(2));
      const auto odd_low = low(row(1), row(3));
      const auto odd_high = high(row(1), row(3));
      Four::at(target, j, i) = low(even_low, odd_low);
      Four::at(target, j + 1, i) = high(even_low, odd_low);
      Four::at(target, j + 2, i) = low(even_high, odd_high);
      Four::at(target, j + 3, i) = high(even_high, odd_high);
    }
  }
}

GDNCHECK_VECTORISED void substitute_forward(Matrix matrix, int size) {
  for (int i = 0; i < size; ++i) {
    std::array<float, chunk_rows> row{};
    for (int earlier = 0; earlier < i; ++earlier) {
      for (int j = 0; j < chunk_rows; ++j) row[j] -= matrix(i, earlier) * matrix(earlier, j);
    }
    std::ranges::copy(row, &matrix(i, 0));
    matrix(i, i) = 1;
  }
}

}  // namespace

ThreadTeam::ThreadTeam(const DeltaRuleInputs& in) {
  const std::int64_t side = round_up(std::max({in.key_dim, in.value_dim, chunk_rows}), row_padding);
  transposed_right_.resize(side * (side + row_padding));
}

void ThreadTeam::multiply(const Product& product) {
  Product plain = product;
  if (product.right.transposed) {
    // The extra padding keeps a column's elements out of a single cache set.
    const auto stride = static_cast<int>(round_up(product.columns, row_padding) + row_padding);
    plain.right = {{transposed_right_.data(), stride}};
    transpose(product.right.matrix, product.columns, product.depth, plain.right.matrix);
  }
  multiply_with_widest_vectors(plain);
}

void ThreadTeam::invert_unit_lower(Matrix matrix, int size) { substitute_forward(matrix, size); }

}  // namespace gdncheck::kernels::general
