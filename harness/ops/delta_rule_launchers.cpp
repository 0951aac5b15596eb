#include "harness/ops/delta_rule_launchers.hpp"

#include <ATen/core/List.h>

#include "harness/ops/mixer_parts.hpp"

namespace gdncheck::ops::delta_rule_launchers {
namespace {

namespace cuda = kernels::cuda;

Tensor get(const Inputs& inputs, Input input) { return or_undefined(inputs.get(input)); }

kernels::DeltaRuleInputs bind(Call& call, const Inputs& inputs, double scale, at::IntArrayRef settings) {
  kernels::DeltaRuleInputs in = shapes_of(inputs);
  in.packing = call.packing(get(inputs, q), 2, get(inputs, offsets));
  in.scale = static_cast<float>(scale);
  in.l2norm = settings[l2norm] != 0;
  in.beta_is_logit = settings[beta_is_logit] != 0;
  in.q = call.rows(get(inputs, q), 2, true);
  in.k = call.rows(get(inputs, k), 2, true);
  in.v = call.rows(get(inputs, v), 2, true);
  in.g = call.rows(get(inputs, g), 1);
  in.beta = call.rows(get(inputs, beta), 1);
  in.a_log = call.floats(get(inputs, a_log));
  in.dt_bias = call.floats(get(inputs, dt_bias));
  in.initial_state = call.floats(get(inputs, initial_state));
  return in;
}

/// Any size will do in place of a symbolic one: the choice of path does not depend on it.
std::int64_t known_or_one(const c10::SymInt& size) { return size.maybe_as_int().value_or(1); }

int fixed_size(const Tensor& tensor, int dim) {
  return static_cast<int>(tensor.sym_size(dim).guard_int(__FILE__, __LINE__));
}

}  // namespace

kernels::DeltaRuleInputs shapes_of(const Inputs& inputs) {
  static constexpr std::int64_t unread_offsets = 0;
  const Tensor keys = get(inputs, k);
  const Tensor values = get(inputs, v);
  static constexpr float unread_floats = 0;
  const auto placeholder = [&](Input input) { return inputs.get(input) ? &unread_floats : nullptr; };
  const std::int64_t sequences = known_or_one(sequence_count(keys, 2, get(inputs, offsets)));
  return {.packing = {.tokens = token_count(keys, 2).maybe_as_int().value_or(sequences),
                      .sequences = sequences,
                      .offsets = inputs.get(offsets) ? &unread_offsets : nullptr},
          .dtype = dtype_of(keys),
          .key_heads = fixed_size(keys, -2),
          .value_heads = fixed_size(values, -2),
          .key_dim = fixed_size(keys, -1),
          .value_dim = fixed_size(values, -1),
          .g_dtype = dtype_of(get(inputs, g)),
          .beta_dtype = dtype_of(get(inputs, beta)),
          .a_log = placeholder(a_log),
          .dt_bias = placeholder(dt_bias),
          .initial_state = placeholder(initial_state)};
}

std::vector<Tensor> forward(const Inputs& inputs, double scale, at::IntArrayRef settings,
                            bool output_final_state, std::int64_t saved_bytes) {
  const Tensor values = get(inputs, v);
  const c10::SymDimVector state_sizes{sequence_count(values, 2, get(inputs, offsets)), values.sym_size(-2),
                                      get(inputs, k).sym_size(-1), values.sym_size(-1)};
  std::vector results{result_like(values), result_if(output_final_state, state_sizes, values),
                      result_if(true, {saved_bytes}, values, at::kByte)};
  if (values.is_meta()) return results;
  Call call(values);
  const auto in = bind(call, inputs, scale, settings);
  const kernels::DeltaRuleOutputs out{output_rows(results[0], 2), output_floats(results[1])};
  if (!call.on_gpu()) {
    kernels::cpu::delta_rule_forward(in, out);
  } else if constexpr (built_with_cuda) {
    const auto chosen = static_cast<cuda::DeltaRulePath>(settings[path]);
    const cuda::DeltaRuleMemory memory = cuda::delta_rule_memory(chosen, in);
    require(saved_bytes == 0 || std::cmp_greater_equal(saved_bytes, memory.saved), "delta_rule",
            "this graph was traced for another GPU");
    cuda::delta_rule_forward(
        in, out, {chosen, output_data(results[2]), call.scratch(memory.forward_scratch), call.stream()});
  }
  return results;
}

std::vector<Tensor> backward(const Inputs& inputs, double scale, at::IntArrayRef settings,
                             const OptionalTensor& saved, const Tensor& d_o,
                             const OptionalTensor& d_final_state, bool joined) {
  const Tensor keys = get(inputs, k);
  const Tensor values = get(inputs, v);
  std::vector<Tensor> d;
  for (int input = 0; input < input_count; ++input) {
    const Tensor like = inputs.get(input).value_or(values);
    const bool wanted = inputs.get(input) && input != offsets && !(joined && input <= v);
    d.push_back(result_if(wanted, like.sym_sizes(), like, like.scalar_type()));
  }
  if (joined) {
    c10::SymDimVector sizes(values.sym_sizes().begin(), values.sym_sizes().end() - 2);
    sizes.push_back(2 * keys.sym_size(-2) * keys.sym_size(-1) + values.sym_size(-2) * values.sym_size(-1));
    d[q] = result_if(true, sizes, values, values.scalar_type());
  }
  if (values.is_meta()) return d;

  Call call(values);
  const auto in = bind(call, inputs, scale, settings);
  const auto [dq, dk, dv] =
      joined ? split_heads(d[q], keys.sym_sizes(), values.sym_sizes()) : std::array{d[q], d[k], d[v]};
  const kernels::DeltaRuleGradients gradients{.d_o = call.rows(d_o, 2, true),
                                              .d_final_state = call.floats(or_undefined(d_final_state)),
                                              .dq = output_rows(dq, 2),
                                              .dk = output_rows(dk, 2),
                                              .dv = output_rows(dv, 2),
                                              .dg = output_rows(d[g], 1),
                                              .dbeta = output_rows(d[beta], 1),
                                              .d_a_log = output_floats(d[a_log]),
                                              .d_dt_bias = output_floats(d[dt_bias]),
                                              .d_initial_state = output_floats(d[initial_state])};
  if (!call.on_gpu()) {
    kernels::cpu::delta_rule_backward(in, gradients);
  } else if constexpr (built_with_cuda) {
    const auto chosen = static_cast<cuda::DeltaRulePath>(settings[path]);
    const cuda::DeltaRuleMemory memory = cuda::delta_rule_memory(chosen, in);
    Tensor kept = or_undefined(saved);
    if (!saved && memory.saved > 0)
      kept = forward(inputs, scale, settings, false, static_cast<std::int64_t>(memory.saved))[2];
    cuda::delta_rule_backward(in, gradients,
                              {chosen, kept.defined() ? kept.data_ptr() : nullptr,
                               call.scratch(memory.backward_scratch), call.stream()});
  }
  return d;
}

Tensor step(const Inputs& inputs, double scale, at::IntArrayRef settings, const Tensor& states,
            const OptionalTensor& slots) {
  Tensor o = result_like(get(inputs, v));
  if (o.is_meta()) return o;
  Call call(o);
  auto in = bind(call, inputs, scale, settings);
  in.packing.sequences = in.packing.tokens;
  const kernels::DeltaRuleStep results{output_rows(o, 2), output_floats(states),
                                       call.slots(or_undefined(slots), states)};
  if (!call.on_gpu()) {
    kernels::cpu::delta_rule_step(in, results);
  } else if constexpr (built_with_cuda) {
    cuda::delta_rule_step(in, results, call.stream());
  }
  return o;
}

}  // namespace gdncheck::ops::delta_rule_launchers
