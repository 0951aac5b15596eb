#include "harness/worker/capabilities.hpp"

#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "harness/ops/ops.hpp"
#include "harness/parallel/attention.hpp"
#include "harness/subjects/subject.hpp"
#include "harness/worker/environment.hpp"

namespace gdncheck {
namespace {

using nlohmann::json;

constexpr std::int64_t kTokens = 64;

json state(const std::string& name, const std::string& obstacle) {
  return {{"name", name}, {"obstacle", obstacle.substr(0, obstacle.find('\n'))}};
}

json probe(const std::string& name, const std::function<at::Tensor()>& run) {
  try {
    static_cast<void>(run().cpu());  // waits for the GPU, whose errors come late
    return state(name, "");
  } catch (const std::exception& error) {
    return state(name, error.what());
  }
}

at::Tensor heads(at::Device device) {
  return at::zeros({kTokens, 2, 128}, at::dtype(at::kBFloat16).device(device));
}

json probe_delta_rule(const std::string& path, at::Device device) {
  return probe(path, [&] {
    const at::Tensor x = heads(device);
    const at::Tensor gate = at::zeros({kTokens, 2}, device);
    return ops::delta_rule({.q = x, .k = x, .v = x, .g = gate, .beta = gate, .path = path}).o;
  });
}

}  // namespace

json probe_capabilities() {
  const at::Device device = best_device();
  const std::string no_gpu = ops::cuda_obstacle();
  json info = {{"environment", describe_environment(device)}, {"subjects", subject_names()}};
  info["environment"].erase("device");
  info["devices"] = json::array({state("cpu", "")});
  if (!no_gpu.empty()) info["devices"].push_back(state("cuda", no_gpu));
  for (int i = 0; no_gpu.empty() && i < at::accelerator::deviceCount(); ++i) {
    const at::Device gpu(at::kCUDA, static_cast<at::DeviceIndex>(i));
    info["devices"].push_back(
        state(fmt::format("{} {}", gpu.str(), describe_environment(gpu).at("device")), ""));
  }
  for (const char* path : {"hopper", "mma", "general"}) {
    info["delta_rule"].push_back(no_gpu.empty() ? probe_delta_rule(path, device)
                                                : state(path, "it needs a GPU"));
  }
  info["delta_rule"].push_back(probe_delta_rule("cpu", at::kCPU));
  for (const std::string& name : attention_backend_names()) {
    info["attention"].push_back(probe(name, [&] {
      const at::Tensor x = heads(device);
      return attention_backend(name)({.q = x, .k = x, .v = x, .offsets = {0, kTokens}});
    }));
  }
  return info;
}

}  // namespace gdncheck
