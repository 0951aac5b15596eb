#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace gdncheck::kernels::cuda {

/// Throws std::runtime_error unless `status` is success. `action` says what was being done.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error in ") + action + ": " + cudaGetErrorString(status));
}

/// Call after each launch.
inline void check_launch(const char* kernel) { check(cudaGetLastError(), kernel); }

/// Of the current GPU. The runtime caches these, so asking is cheap.
inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
  return value;
}

inline int multiprocessor_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

}  // namespace gdncheck::kernels::cuda
