#include "harness/worker/environment.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <torch/version.h>

#include <array>

namespace gdncheck {
namespace {

/// Through the driver's own libraries, which a build without CUDA cannot link.
void describe_gpu(int index, std::map<std::string, std::string>& environment) {
  std::array<char, 256> text{};
  const auto find = [](const char* library, const char* symbol) {
    void* handle = dlopen(library, RTLD_LAZY);
    return handle == nullptr ? nullptr : dlsym(handle, symbol);
  };
  const auto device_name =
      reinterpret_cast<int (*)(char*, int, int)>(find("libcuda.so.1", "cuDeviceGetName"));
  if (device_name != nullptr && device_name(text.data(), text.size(), index) == 0)
    environment["device"] = text.data();
  const auto start = reinterpret_cast<int (*)()>(find("libnvidia-ml.so.1", "nvmlInit_v2"));
  const auto driver =
      reinterpret_cast<int (*)(char*, unsigned)>(find("libnvidia-ml.so.1", "nvmlSystemGetDriverVersion"));
  if (start != nullptr && driver != nullptr && start() == 0 && driver(text.data(), text.size()) == 0) {
    environment["driver"] = text.data();
  }
  const auto& cuda = at::detail::getCUDAHooks();
  if (!cuda.hasCuDNN()) return;
  const long cudnn = cuda.versionRuntimeCuDNN();
  environment["cudnn"] = fmt::format("{}.{}.{}", cudnn / 10000, cudnn / 100 % 100, cudnn % 100);
}

}  // namespace

std::map<std::string, std::string> describe_environment(c10::Device device) {
  std::map<std::string, std::string> environment = {
      {"gdncheck", GDNCHECK_VERSION}, {"libtorch", TORCH_VERSION}, {"device", device.str()}};
  if (device.is_cuda()) describe_gpu(device.index(), environment);
  return environment;
}

}  // namespace gdncheck
