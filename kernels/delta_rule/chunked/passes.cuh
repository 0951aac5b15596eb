#pragma once

#include "kernels/delta_rule/chunked/backward.cuh"
#include "kernels/delta_rule/chunked/forward.cuh"
#include "kernels/delta_rule/chunked/passes.hpp"
#include "kernels/delta_rule/chunked/plan.hpp"
#include "kernels/delta_rule/chunked/roles.cuh"
#include "kernels/delta_rule/chunked/tiny.hpp"

namespace gdncheck::kernels::cuda::chunked {

template <class Backend, Precision kPrecision, bool kReplay>
using VariantFor = Variant<Backend, std::conditional_t<kPrecision == Precision::fp16, __half, __nv_bfloat16>,
                           std::conditional_t<kPrecision == Precision::bf16, __nv_bfloat16, __half>, kReplay>;

template <class V>
using MixerForward = Forward<InMixer<V>>;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::Backend::kGroups* kGroupThreads, 1)
    delta_rule_kernel(const __grid_constant__ typename Kernel::Arguments arguments) {
  begin_kernel();
  run_roles<Kernel>(arguments);
}

template <class Kernel>
void launch_roles(const char* name, const typename Kernel::Arguments& arguments, Stream stream) {
  constexpr int kSharedBytes = sizeof(typename Kernel::Shared);
  static_assert(kSharedBytes <= Kernel::Backend::kSharedBytes);
  launch(delta_rule_kernel<Kernel>, name, arguments.pass.plan.processors,
         Kernel::Backend::kGroups * kGroupThreads, kSharedBytes, stream, arguments);
}

template <template <class> class Kernel, class Backend, Precision kPrecision, class Arguments>
void launch_pass(const Arguments& arguments, Stream stream) {
  const Pass& pass = arguments.pass;
  if (!pass.plan.is_direct) plan_segments(pass, stream);
  if (pass.plan.most_cuts > 0) {
    plan_replays(pass, stream);
    launch_roles<Kernel<VariantFor<Backend, kPrecision, true>>>("delta rule replay", arguments, stream);
    chain_pieces(pass, stream);
  }
  launch_roles<Kernel<VariantFor<Backend, kPrecision, false>>>("delta rule", arguments, stream);
}

template <class Backend, class Element>
typename Backend::Rows key_rows(const DeltaRuleInputs& in, TokenRows<Element> rows) {
  return Backend::describe(head_rows(rows, in.key_dim), in.key_heads, in.packing.tokens);
}

template <class Backend, class Element>
typename Backend::Rows value_rows(const DeltaRuleInputs& in, TokenRows<Element> rows) {
  return Backend::describe(head_rows(rows, in.value_dim), in.value_heads, in.packing.tokens);
}

template <class Backend, Precision kPrecision>
void Passes<Backend, kPrecision>::forward(const Pass& pass, const DeltaRuleOutputs& out, Stream stream) {
  const DeltaRuleInputs& in = pass.in;
  const ForwardArguments<Backend> arguments{
      key_rows<Backend>(in, in.q),    key_rows<Backend>(in, in.k),          value_rows<Backend>(in, in.v),
      value_rows<Backend>(in, out.o), head_rows(pass.norm.z, in.value_dim), pass};
  if (!pass.is_in_mixer()) {
    launch_pass<Forward, Backend, kPrecision>(arguments, stream);
  } else if constexpr (kPrecision != Precision::bf16) {
    launch_pass<MixerForward, Backend, kPrecision>(arguments, stream);
  }
  tiny_forward(pass, out, stream);
}

template <class Backend, Precision kPrecision>
void Passes<Backend, kPrecision>::backward(const Pass& pass, const DeltaRuleGradients& gradients,
                                           const GradientScratch& scratch, Stream stream) {
  const DeltaRuleInputs& in = pass.in;
  const BackwardArguments<Backend> arguments{.q = key_rows<Backend>(in, in.q),
                                             .k = key_rows<Backend>(in, in.k),
                                             .d_o = value_rows<Backend>(in, gradients.d_o),
                                             .dq = head_rows(gradients.dq, in.key_dim),
                                             .dk = head_rows(gradients.dk, in.key_dim),
                                             .dv = head_rows(gradients.dv, in.value_dim),
                                             .pass = pass,
                                             .scratch = scratch};
  launch_pass<Backward, Backend, kPrecision>(arguments, stream);
  tiny_backward(pass, gradients, scratch, stream);
}

}  // namespace gdncheck::kernels::cuda::chunked
