#pragma once

#include <cuda.h>

#include <cstdint>

namespace gdncheck::kernels::cuda::chunked {

/// A TMA descriptor that moves one tile of one head. What lies outside the tensor is read as zeros.
CUtensorMap tile_map(void* data, std::int64_t stride, int width, int heads, std::int64_t tokens);

}  // namespace gdncheck::kernels::cuda::chunked
