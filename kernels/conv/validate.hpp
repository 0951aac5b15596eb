#pragma once

#include "kernels/common/arguments.hpp"
#include "kernels/conv/conv.hpp"

// Checks everything but the values of the offsets.
namespace gdncheck::kernels {

inline constexpr const char* conv_name = "causal_conv";

inline void validate(const ConvInputs& in, OutputRows y) {
  validate_counts(conv_name, in.packing);
  require(in.channels > 0, conv_name, "channels must be positive, but is ", in.channels);
  require(in.width > 0 && in.width <= largest_conv_width, conv_name, "width must be between 1 and ",
          largest_conv_width, ", but is ", in.width);
  require(in.weight != nullptr, conv_name, "weight is null");
  validate_rows(conv_name, "x", in.x, in.packing.tokens, in.channels);
  validate_rows(conv_name, "the result", y, in.packing.tokens, in.channels);
}

inline void validate(const ConvInputs& in, const ConvGradients& gradients) {
  validate(in, gradients.dx);
  validate_rows(conv_name, "dy", gradients.dy, in.packing.tokens, in.channels);
  require(gradients.d_weight != nullptr, conv_name, "d_weight is null");
}

inline void validate(const ConvInputs& in, const ConvStep& step) {
  validate(in, step.y);
  validate_step(conv_name, in.packing, in.width == 1 ? in.weight : step.states,
                step.slots);  // no state at width 1
  require(in.initial_state == nullptr, conv_name, "a decode step takes no initial state");
}

}  // namespace gdncheck::kernels
