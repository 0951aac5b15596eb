#include "kernels/delta_rule/chunked/tile_map.hpp"

#include <array>

#include "kernels/common/cuda_check.hpp"
#include "kernels/delta_rule/chunked/workspace.hpp"

namespace gdncheck::kernels::cuda::chunked {
namespace {

/// Looked up at run time, so that programs start on machines without a driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr unsigned kFirstVersion = 12000;
  void* function = nullptr;
  check(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kFirstVersion, cudaEnableDefault),
      "looking up cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

CUtensorMap tile_map(void* data, std::int64_t stride, int width, int heads, std::int64_t tokens) {
  static const auto encode = find_encoder();
  const std::array sizes{static_cast<cuuint64_t>(width), static_cast<cuuint64_t>(heads),
                         static_cast<cuuint64_t>(tokens)};
  const std::array byte_strides{2 * sizes[0], 2 * static_cast<cuuint64_t>(stride)};
  const std::array<cuuint32_t, 3> box{kChunk, 1, kChunk};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  CUtensorMap map;
  const auto try_encode = [&] {
    return encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, data, sizes.data(), byte_strides.data(),
                  box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = try_encode();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    // A new thread has no context until the runtime needs one.
    check(cudaFree(nullptr), "binding the CUDA context");
    status = try_encode();
  }
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA driver error " + std::to_string(status) + " in cuTensorMapEncodeTiled");
  }
  return map;
}

}  // namespace gdncheck::kernels::cuda::chunked
