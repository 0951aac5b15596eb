#pragma once

#include "harness/parallel/attention.hpp"

// The fused backends. Each is given 16-bit tensors on a GPU, whose rows all lie within the offsets.
namespace gdncheck::attention {

using references::AttentionArgs;

at::Tensor flash(const AttentionArgs& args);
at::Tensor efficient(const AttentionArgs& args);
at::Tensor cudnn(const AttentionArgs& args);
at::Tensor cudnn_frontend(const AttentionArgs& args);

/// Offsets as the libraries take them: int32, on the GPU.
struct DeviceOffsets {
  explicit DeviceOffsets(const AttentionArgs& args);

  at::Tensor queries, keys;
  std::int64_t most_queries, most_keys;
};

}  // namespace gdncheck::attention
