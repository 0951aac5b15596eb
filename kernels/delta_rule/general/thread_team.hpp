#pragma once

#include <vector>

#include "kernels/delta_rule/general/workspace.hpp"

namespace gdncheck::kernels::general {

/// A team of one CPU thread, whose lanes are those of its vector unit.
class ThreadTeam {
 public:
  explicit ThreadTeam(const DeltaRuleInputs& in);

  template <class Function>
  void for_each(int count, Function function) {
    for (int i = 0; i < count; ++i) function(i);
  }

  template <class Function>
  void for_each(int rows, int columns, Function function) {
    for (int i = 0; i < rows; ++i) {
#pragma GCC ivdep
      for (int j = 0; j < columns; ++j) function(i, j);
    }
  }

  template <class Term, class Use>
  void sum_rows(int rows, int columns, Term term, Use use) {
    for (int i = 0; i < rows; ++i) {
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int j = 0; j < columns; ++j) sum += term(i, j);
      use(i, sum);
    }
  }

  void multiply(const Product& product);

  /// Replaces a strictly lower triangular L with the inverse of I + L, by forward substitution.
  static void invert_unit_lower(Matrix matrix, int size);

 private:
  std::vector<float> transposed_right_;
};

}  // namespace gdncheck::kernels::general
