#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>

#include "harness/ops/ops.hpp"

#ifdef GDNCHECK_CUDA
#include "kernels/common/cuda_check.hpp"
#endif

namespace gdncheck::ops {

bool load_torch_cuda() {
  static const bool usable = [] {
    if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return false;
    // The library sits beside libtorch_cpu.so, wherever that was found.
    Dl_info cpu_half{};
    dladdr(reinterpret_cast<void*>(&at::detail::getCUDAHooks), &cpu_half);
    std::string path = cpu_half.dli_fname;
    path.replace(path.rfind('/') + 1, std::string::npos, "libtorch_cuda.so");
    return dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr && at::detail::getCUDAHooks().hasCUDA();
  }();
  return usable;
}

std::string cuda_obstacle() {
  [[maybe_unused]] const bool torch_has_gpu = load_torch_cuda();
#ifdef GDNCHECK_CUDA
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return std::string("no usable GPU was found (") + cudaGetErrorString(status) + ")";
  }
  if (!torch_has_gpu) return "the installed torch cannot use the GPU; install a CUDA build of torch";
  if (kernels::cuda::device_attribute(cudaDevAttrComputeCapabilityMajor) < 8) {
    return "the CUDA kernels need compute capability 8.0 or later";
  }
  return "";
#else
  return "gdncheck was built without CUDA; put nvcc on PATH and build again";
#endif
}

}  // namespace gdncheck::ops
