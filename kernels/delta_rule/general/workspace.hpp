#pragma once

#include <algorithm>

#include "kernels/common/elements.hpp"
#include "kernels/common/packing.hpp"
#include "kernels/delta_rule/delta_rule.hpp"

// The chunked delta rule in fp32, written once for a "team": one CPU thread, or one block of GPU threads.
// A team takes one key head of one sequence at a time, with all the value heads that share it. It offers
//   for_each(count, f(i)), for_each(rows, columns, f(i, j))
//   sum_rows(rows, columns, term(i, j), use(i, sum))
//   multiply(Product), invert_unit_lower(matrix, size)
// and each of these finishes for the whole team before the next begins.
namespace gdncheck::kernels::general {

inline constexpr int chunk_rows = 32;
/// Backward keeps one state per segment, and rebuilds those of a segment's chunks when it gets there.
inline constexpr int segment_chunks = 8;
inline constexpr int segment_rows = segment_chunks * chunk_rows;
/// Rows are padded to a multiple of this, so that vector code needs no remainder loop.
inline constexpr int row_padding = 16;

struct Matrix {
  float* data = nullptr;
  int stride = 0;

  GDNCHECK_PORTABLE float& operator()(int row, int column) const { return data[row * stride + column]; }
};

/// A matrix as one side of a product.
struct Factor {
  Matrix matrix;
  bool transposed = false;
};

GDNCHECK_PORTABLE Factor transposed(Matrix matrix) { return {matrix, true}; }

/// result[rows, columns] = base_weight base + left[rows, depth] right[depth, columns].
struct Product {
  Matrix result;
  Factor left, right;
  int rows = 0, columns = 0, depth = 0;
  Matrix base = {};  // optional; may be `result`
  float base_weight = 1;
};

/// The states of one key head's value heads.
struct States {
  float* data = nullptr;
  int key_dim = 0;
  int stride = 0;

  GDNCHECK_PORTABLE Matrix operator[](int member) const {
    return {data + std::int64_t{member} * key_dim * stride, stride};
  }
};

GDNCHECK_PORTABLE int group_size(const DeltaRuleInputs& in) { return in.value_heads / in.key_heads; }

/// Entry `index` of an array of States.
GDNCHECK_PORTABLE States states_at(const DeltaRuleInputs& in, float* array, std::int64_t index) {
  const auto stride = static_cast<int>(round_up(in.value_dim, row_padding));
  return {array + index * group_size(in) * in.key_dim * stride, in.key_dim, stride};
}

GDNCHECK_PORTABLE std::int64_t states_floats(const DeltaRuleInputs& in) {
  return std::int64_t{group_size(in)} * in.key_dim * round_up(in.value_dim, row_padding);
}

/// One team's working memory. Names follow docs/kernels.md.
struct Workspace {
  Matrix q, k, dq, dk, from_q, from_k;                                   // [chunk_rows, key_dim]
  Matrix residual, update, d_o, d_update, spare;                         // [chunk_rows, value_dim]
  Matrix kk, qk, decay, inverse, scores, d_scores, d_lower, d_qk, d_kk;  // [chunk_rows, chunk_rows]
  float *q_scale, *k_scale, *g, *beta, *from_start, *to_end, *d_beta;    // [chunk_rows]
  float *entering, *leaving;                                             // [chunk_rows]
  float* overlap;                                                        // [key_dim]
  float* states;  // forward: one States; backward: the gradient's, then one per chunk of a segment
  std::int64_t floats = 0;

  /// With null `memory`, only measures.
  GDNCHECK_PORTABLE Workspace(const DeltaRuleInputs& in, bool backward, float* memory) {
    const auto take = [&](std::int64_t count) {
      float* const start = memory == nullptr ? nullptr : memory + floats;
      floats += round_up(count, row_padding);
      return start;
    };
    const auto matrices = [&](int columns, auto&... matrix) {
      const auto stride = static_cast<int>(round_up(columns, row_padding));
      ((matrix = {take(std::int64_t{chunk_rows} * stride), stride}), ...);
    };
    const auto vectors = [&](auto&... vector) { ((vector = take(chunk_rows)), ...); };
    matrices(in.key_dim, q, k, dq, dk, from_q, from_k);
    matrices(in.value_dim, residual, update, d_o, d_update, spare);
    matrices(chunk_rows, kk, qk, decay, inverse, scores, d_scores, d_lower, d_qk, d_kk);
    vectors(q_scale, k_scale, g, beta, from_start, to_end, d_beta, entering, leaving);
    overlap = take(in.key_dim);
    states = take(states_floats(in) * (backward ? 1 + segment_chunks : 1));
  }
};

/// What all teams share in backward.
struct SharedScratch {
  float* checkpoints = nullptr;  // States [ceil(tokens / segment_rows), key_heads]
  float* d_log_decay = nullptr;  // [value_heads, tokens]
  float* d_beta = nullptr;
};

inline std::int64_t checkpoint_floats(const DeltaRuleInputs& in) {
  return ceil_div(in.packing.tokens, segment_rows) * in.key_heads * states_floats(in);
}

inline std::int64_t gate_floats(const DeltaRuleInputs& in) { return in.packing.tokens * in.value_heads; }

}  // namespace gdncheck::kernels::general
