#pragma once

#include "references/tensors.hpp"

namespace gdncheck::references {

/// One AdamW step after clipping by the global norm. It is a step in mid-training, from a first moment of 0
/// and a second moment of 1 / `parameters`. A first step would be sign(gradient), which flips on rounding
/// noise and ignores a wrong norm.
struct AdamW {
  double parameters = 1;
  double learning_rate = 1e-2;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double weight_decay = 0.1;
  double largest_norm = 1;

  /// The new weight, in the type of the arguments.
  [[nodiscard]] at::Tensor step(const at::Tensor& weight, const at::Tensor& gradient,
                                double global_norm) const;
};

/// In fp64, without an fp64 copy of `x`.
double sum_of_squares(const at::Tensor& x);

}  // namespace gdncheck::references
