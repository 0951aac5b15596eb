#pragma once

#include "harness/parallel/attention/unsupported.hpp"
#include "references/ops/ops.hpp"

namespace gdncheck {

/// "math" runs anywhere, in any type. The others need a GPU.
std::vector<std::string> attention_backend_names();

/// "flash" for 16-bit types on a GPU, otherwise "math".
std::string default_attention_backend(at::Device device, at::ScalarType dtype);

/// Packed attention for `Ops::attention`. An unknown name throws std::invalid_argument.
std::function<at::Tensor(const references::AttentionArgs&)> attention_backend(const std::string& name);

}  // namespace gdncheck
