#pragma once

#include "references/ops/ops.hpp"

namespace gdncheck::references {

at::Tensor causal_conv(const ConvArgs& args, const Precision& precision);

/// What `initial_state` must be for the tokens that follow these: [sequences, channels, width - 1].
at::Tensor conv_final_state(const ConvArgs& args);

}  // namespace gdncheck::references
