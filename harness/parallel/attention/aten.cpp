#include <ATen/Context.h>
#include <ATen/ops/_cudnn_attention_forward.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/util/ScopeExit.h>

#include "harness/parallel/attention/backends.hpp"
#include "references/aten.hpp"
#include "references/autograd.hpp"
#include "references/ops/attention.hpp"

namespace gdncheck::attention {
namespace {

using references::attach_backward;
using references::Tensors;

constexpr const char* kNoGaps = "it takes no padding gaps between sequences";

/// Lets SDPA choose only `backend`, until the result goes out of scope.
auto allow_only(at::SDPBackend backend) {
  at::Context& context = at::globalContext();
  const auto set = [&context](bool flash, bool efficient, bool cudnn, bool math) {
    context.setSDPUseFlash(flash);
    context.setSDPUseMemEfficient(efficient);
    context.setSDPUseCuDNN(cudnn);
    context.setSDPUseMath(math);
  };
  const std::tuple before{context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
                          context.userEnabledCuDNNSDP(), context.userEnabledMathSDP()};
  set(false, backend == at::SDPBackend::efficient_attention, backend == at::SDPBackend::cudnn_attention,
      false);
  return c10::make_scope_exit([=] { std::apply(set, before); });
}

/// No packed entry point takes a mask. Models that have one call SDPA on dense sequences, and so does this.
at::Tensor masked(const AttentionArgs& args, at::SDPBackend backend) {
  const auto restriction = allow_only(backend);
  Tensors outputs;
  for (const references::AttentionSpan& span : references::attention_spans(args)) {
    if (span.queries == 0) continue;
    const auto dense = [](const at::Tensor& x, std::int64_t first, std::int64_t rows) {
      return x.narrow(0, first, rows).transpose(0, 1).unsqueeze(0);
    };
    at::Tensor mask =
        args.mask.narrow(0, span.first_query, span.queries).narrow(1, span.first_key, span.keys);
    if (args.causal) mask = mask.tril(span.keys - span.queries);
    try {
      const at::Tensor o = at::scaled_dot_product_attention(
          dense(args.q, span.first_query, span.queries), dense(args.k, span.first_key, span.keys),
          dense(args.v, span.first_key, span.keys),
          mask.to(args.q.device()).contiguous().unsqueeze(0).unsqueeze(0), 0, false, args.scale,
          args.k.size(1) != args.q.size(1));
      outputs.push_back(o.squeeze(0).transpose(0, 1));
    } catch (const c10::Error& error) {
      unsupported_if(error.msg().find("No available kernel") != std::string::npos,
                     "SDPA refuses it for a masked sequence of " + std::to_string(span.queries) +
                         " tokens at this head width");
      throw;
    }
  }
  return at::cat(outputs);
}

}  // namespace

at::Tensor flash(const AttentionArgs& args) {
  unsupported_if(args.mask.defined(), "it takes no explicit mask");
  unsupported_if(!args.lengths.empty(), kNoGaps);
  const DeviceOffsets offsets(args);
  const at::Tensor q = args.q.detach();
  const at::Tensor k = args.k.detach();
  const at::Tensor v = args.v.detach();
  const auto saved =
      at::_flash_attention_forward(q, k, v, offsets.queries, offsets.keys, offsets.most_queries,
                                   offsets.most_keys, 0, args.causal, false, args.scale);
  const auto backward = [=, causal = args.causal, scale = args.scale](const Tensors& d) {
    if (!d[0].defined()) return Tensors(3);
    // Otherwise dq is summed with atomics, and no two runs have the same bits.
    at::Context& context = at::globalContext();
    const auto restore = c10::make_scope_exit(
        [&context, on = context.deterministicAlgorithms(), warn = context.deterministicAlgorithmsWarnOnly()] {
          context.setDeterministicAlgorithms(on, warn);
        });
    context.setDeterministicAlgorithms(true, false);
    const auto& [o, log_sums, random_state, unused, debug_mask] = saved;
    const auto [d_q, d_k, d_v] = at::_flash_attention_backward(
        d[0].contiguous(), q, k, v, o, log_sums, offsets.queries, offsets.keys, offsets.most_queries,
        offsets.most_keys, 0, causal, random_state, unused, scale);
    return Tensors{d_q, d_k, d_v};
  };
  return attach_backward({args.q, args.k, args.v}, {std::get<0>(saved)}, backward)[0];
}

at::Tensor efficient(const AttentionArgs& args) {
  unsupported_if(!args.lengths.empty(), kNoGaps);
  // The kernel has no grouped heads; its callers repeat them.
  AttentionArgs repeated = args;
  for (at::Tensor* x : {&repeated.k, &repeated.v}) {
    *x = x->unsqueeze(2).expand({-1, -1, args.q.size(1) / args.k.size(1), -1}).flatten(1, 2).contiguous();
  }
  if (args.mask.defined()) return masked(repeated, at::SDPBackend::efficient_attention);

  constexpr std::int64_t kCausalFromBottomRight = 2;
  const std::int64_t mask_type = args.causal ? kCausalFromBottomRight : 0;
  const DeviceOffsets offsets(args);
  const at::Tensor q = args.q.detach().unsqueeze(0);
  const at::Tensor k = repeated.k.detach().unsqueeze(0);
  const at::Tensor v = repeated.v.detach().unsqueeze(0);
  const auto saved =
      at::_efficient_attention_forward(q, k, v, {}, offsets.queries, offsets.keys, offsets.most_queries,
                                       offsets.most_keys, 0, mask_type, true, args.scale);
  const auto backward = [=, scale = args.scale](const Tensors& d) {
    if (!d[0].defined()) return Tensors(3);
    const auto& [o, log_sums, seed, offset, most_queries, most_keys] = saved;
    const auto [d_q, d_k, d_v, d_bias] = at::_efficient_attention_backward(
        d[0].contiguous().unsqueeze(0), q, k, v, {}, o, offsets.queries, offsets.keys, offsets.most_queries,
        offsets.most_keys, log_sums, 0, seed, offset, mask_type, false, scale, /*num_splits_key=*/1);
    return Tensors{d_q[0], d_k[0], d_v[0]};
  };
  return attach_backward({args.q, repeated.k, repeated.v}, {std::get<0>(saved)[0]}, backward)[0];
}

at::Tensor cudnn(const AttentionArgs& args) {
  unsupported_if(!args.lengths.empty(), kNoGaps);
  if (args.mask.defined()) return masked(args, at::SDPBackend::cudnn_attention);
  unsupported_if(args.causal && !args.key_offsets.empty() && args.key_offsets != args.offsets,
                 "its causal mask cannot place queries at the end of their keys");
  const DeviceOffsets offsets(args);
  unsupported_if(offsets.most_keys == 1, "it needs a sequence of more than one token");
  // The backward pass is the one that ATen registers, as SDPA on jagged tensors gets it.
  return std::get<0>(at::_cudnn_attention_forward(args.q, args.k, args.v, {}, offsets.queries, offsets.keys,
                                                  offsets.most_queries, offsets.most_keys, true, 0,
                                                  args.causal, false, args.scale));
}

}  // namespace gdncheck::attention
