#pragma once

#include "kernels/common/arguments.hpp"
#include "kernels/gated_norm/gated_norm.hpp"

namespace gdncheck::kernels {

inline constexpr const char* gated_norm_name = "gated_norm";

inline void validate(const GatedNormInputs& in, OutputRows y) {
  const char* op = gated_norm_name;
  require(in.tokens >= 0 && in.heads > 0, op, "there are ", in.tokens, " tokens and ", in.heads, " heads");
  require(in.dim > 0 && in.dim <= largest_head_dim, op, "the head size must be between 1 and ",
          largest_head_dim, ", but is ", in.dim);
  require(in.epsilon >= 0, op, "epsilon must not be negative, but is ", in.epsilon);
  require(in.weight != nullptr, op, "weight is null");
  const std::int64_t width = std::int64_t{in.heads} * in.dim;
  validate_rows(op, "x", in.x, in.tokens, width);
  validate_rows(op, "z", in.z, in.tokens, width);
  validate_rows(op, "the result", y, in.tokens, width);
}

inline void validate(const GatedNormInputs& in, const GatedNormGradients& gradients) {
  validate(in, gradients.dx);
  const std::int64_t width = std::int64_t{in.heads} * in.dim;
  validate_rows(gated_norm_name, "dy", gradients.dy, in.tokens, width);
  validate_rows(gated_norm_name, "dz", gradients.dz, in.tokens, width);
  require(gradients.d_weight != nullptr, gated_norm_name, "d_weight is null");
}

}  // namespace gdncheck::kernels
