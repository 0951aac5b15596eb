#include "harness/parallel/attention.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/parallel/attention/backends.hpp"
#include "references/aten.hpp"
#include "references/ops/attention.hpp"
#include "references/refuse.hpp"

namespace gdncheck {
namespace attention {

DeviceOffsets::DeviceOffsets(const AttentionArgs& args) {
  const references::Offsets& key_offsets = args.key_offsets.empty() ? args.offsets : args.key_offsets;
  queries = references::index_tensor(args.offsets, args.q.device()).to(at::kInt);
  keys = references::index_tensor(key_offsets, args.q.device()).to(at::kInt);
  most_queries = references::longest_sequence(args.offsets);
  most_keys = references::longest_sequence(key_offsets);
}

}  // namespace attention

namespace {

using references::AttentionArgs;
using Backend = at::Tensor (*)(const AttentionArgs&);

const std::vector<std::pair<std::string, Backend>> kFusedBackends = {
    {"flash", attention::flash},
    {"efficient", attention::efficient},
    {"cudnn", attention::cudnn},
    {"cudnn-frontend", attention::cudnn_frontend}};

at::Tensor math(const AttentionArgs& args) {
  return references::attention(args, references::Precision::native(args.q.scalar_type()));
}

at::Tensor run_fused(Backend backend, AttentionArgs args) {
  constexpr std::int64_t kWidestHead = 256;
  static_cast<void>(references::attention_spans(args));  // bad offsets would send a kernel out of bounds
  unsupported_if(!args.q.is_cuda(), "it needs a GPU");
  unsupported_if(args.q.element_size() != 2, "it needs bf16 or fp16");
  unsupported_if(
      args.q.size(2) % 8 != 0 || args.q.size(2) > kWidestHead,
      fmt::format("its head width must be a multiple of 8 up to {}, not {}", kWidestHead, args.q.size(2)));

  // The kernels leave rows past the last offset unwritten, where the op table promises zeros.
  const at::Tensor uncovered = at::zeros_like(args.q.detach().slice(0, args.offsets.back()));
  const std::int64_t keys = (args.key_offsets.empty() ? args.offsets : args.key_offsets).back();
  args.q = args.q.slice(0, 0, args.offsets.back()).contiguous();
  args.k = args.k.slice(0, 0, keys).contiguous();
  args.v = args.v.slice(0, 0, keys).contiguous();
  unsupported_if(args.q.size(0) == 0, "it needs at least one token");
  const at::Tensor o = backend(args);
  return uncovered.size(0) == 0 ? o : at::cat({o, uncovered});
}

}  // namespace

std::vector<std::string> attention_backend_names() {
  std::vector<std::string> names = {"math"};
  for (const auto& [name, backend] : kFusedBackends) names.push_back(name);
  return names;
}

std::string default_attention_backend(at::Device device, at::ScalarType dtype) {
  return device.is_cuda() && c10::elementSize(dtype) == 2 ? "flash" : "math";
}

std::function<at::Tensor(const AttentionArgs&)> attention_backend(const std::string& name) {
  if (name == "math") return math;
  const auto found = std::ranges::find(kFusedBackends, name, &std::pair<std::string, Backend>::first);
  if (found == kFusedBackends.end()) {
    references::refuse("unknown attention backend \"{}\"; choose from {}", name,
                       fmt::join(attention_backend_names(), ", "));
  }
  return [found](const AttentionArgs& args) {
    try {
      return run_fused(found->second, args);
    } catch (const UnsupportedAttention& reason) {
      throw UnsupportedAttention(
          fmt::format("the {} attention backend is unsupported here: {}", found->first, reason.what()));
    }
  };
}

}  // namespace gdncheck
