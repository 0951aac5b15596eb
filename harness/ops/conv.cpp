#include "kernels/conv/conv.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "harness/ops/dispatch.hpp"
#include "harness/ops/mixer_parts.hpp"

namespace gdncheck::ops {
namespace {

constexpr const char* op = "causal_conv";

kernels::ConvInputs inputs(Call& call, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                           const OptionalTensor& offsets, const OptionalTensor& initial_state, bool silu) {
  return {.packing = call.packing(x, 1, or_undefined(offsets)),
          .dtype = dtype_of(x),
          .channels = static_cast<int>(x.size(-1)),
          .width = static_cast<int>(weight.size(-1)),
          .silu = silu,
          .x = call.rows(x, 1),
          .weight_dtype = dtype_of(weight),
          .weight = call.contiguous(weight),
          .bias = call.contiguous(or_undefined(bias)),
          .initial_state = call.contiguous(or_undefined(initial_state))};
}

Tensor forward(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
               const OptionalTensor& offsets, const OptionalTensor& initial_state, bool silu) {
  Tensor y = result_like(x);
  if (x.is_meta()) return y;
  Call call(x);
  const auto in = inputs(call, x, weight, bias, offsets, initial_state, silu);
  if (!call.on_gpu()) {
    kernels::cpu::conv_forward(in, output_rows(y, 1));
  } else if constexpr (built_with_cuda) {
    kernels::cuda::conv_forward(in, output_rows(y, 1), call.scratch(kernels::cuda::conv_forward_scratch(in)),
                                call.stream());
  }
  return y;
}

variable_list backward(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                       const OptionalTensor& offsets, const OptionalTensor& initial_state, bool silu,
                       const Tensor& dy) {
  variable_list results{
      result_like(x), result_like(weight),
      result_if(bias.has_value(), {x.sym_size(-1)}, x, weight.scalar_type()),
      result_if(initial_state.has_value(), initial_state.value_or(x).sym_sizes(), x, x.scalar_type())};
  if (x.is_meta()) return results;
  Call call(x);
  const auto in = inputs(call, x, weight, bias, offsets, initial_state, silu);
  const kernels::ConvGradients gradients{call.rows(dy, 1),        output_rows(results[0], 1),
                                         output_data(results[1]), output_data(results[2]),
                                         output_data(results[3]), in.weight_dtype};
  if (!call.on_gpu()) {
    kernels::cpu::conv_backward(in, gradients);
  } else if constexpr (built_with_cuda) {
    kernels::cuda::conv_backward(in, gradients, call.scratch(kernels::cuda::conv_backward_scratch(in)),
                                 call.stream());
  }
  return results;
}

Tensor step(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, bool silu,
            const Tensor& states, const OptionalTensor& slots) {
  Tensor y = result_like(x);
  if (x.is_meta()) return y;
  Call call(x);
  auto in = inputs(call, x, weight, bias, {}, {}, silu);
  in.packing.sequences = in.packing.tokens;
  const kernels::ConvStep results{output_rows(y, 1), output_data(states),
                                  call.slots(or_undefined(slots), states)};
  if (!call.on_gpu()) {
    kernels::cpu::conv_step(in, results);
  } else if constexpr (built_with_cuda) {
    kernels::cuda::conv_step(in, results, call.stream());
  }
  return y;
}

const Launcher<forward> launch_forward(
    "_conv_forward(Tensor x, Tensor weight, Tensor? bias, Tensor? offsets, Tensor? initial_state, bool silu) "
    "-> Tensor");
const Launcher<backward> launch_backward(
    "_conv_backward(Tensor x, Tensor weight, Tensor? bias, Tensor? offsets, Tensor? initial_state, bool "
    "silu, Tensor dy) -> Tensor[]");
const Launcher<step> launch_step(
    "_conv_step(Tensor x, Tensor weight, Tensor? bias, bool silu, Tensor(a!) states, Tensor? slots) -> "
    "Tensor");

struct CausalConv : torch::autograd::Function<CausalConv> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& weight,
                        const OptionalTensor& bias, const OptionalTensor& offsets,
                        const OptionalTensor& initial_state, bool silu) {
    context->save_for_backward(
        {x, weight, or_undefined(bias), or_undefined(offsets), or_undefined(initial_state)});
    context->saved_data["silu"] = silu;
    return launch_forward(x, weight, bias, offsets, initial_state, silu);
  }

  static variable_list backward(AutogradContext* context, const variable_list& cotangents) {
    const variable_list saved = context->get_saved_variables();
    const variable_list d =
        launch_backward(saved[0], saved[1], if_defined(saved[2]), if_defined(saved[3]), if_defined(saved[4]),
                        context->saved_data["silu"].toBool(), cotangents[0]);
    return {d[0], d[1], saved[2].defined() ? d[2] : Tensor(), {}, saved[4].defined() ? d[3] : Tensor(), {}};
  }
};

/// The last width - 1 rows of each sequence, reaching back into its initial state.
Tensor last_rows(const ConvArguments& arguments, Tensor offsets) {
  const Tensor& x = arguments.x;
  const c10::SymInt tokens = token_count(x, 1);
  const c10::SymInt sequences = sequence_count(x, 1, offsets);
  const c10::SymInt kept = arguments.weight.sym_size(-1) - 1;
  const auto integers = x.options().dtype(at::kLong);
  if (!offsets.defined()) offsets = at::arange(sequences + 1, integers) * at::Scalar(x.sym_size(-2));
  const Tensor begin = offsets.slice(0, 0, -1).unsqueeze(1);
  const Tensor rows = offsets.slice(0, 1).unsqueeze(1) + at::arange(-kept, 0, integers);
  Tensor earlier = at::zeros_symint({sequences, x.sym_size(-1), kept}, x.options());
  if (tokens == 0) return arguments.initial_state.defined() ? arguments.initial_state.clone() : earlier;
  if (arguments.initial_state.defined()) {
    earlier = arguments.initial_state.gather(
        2, (rows - begin + kept).clamp(0, kept - 1).unsqueeze(1).expand_as(earlier));
  }
  const Tensor own = x.flatten(0, -2)
                         .index_select(0, rows.clamp(0, tokens - 1).flatten())
                         .view_symint({sequences, kept, x.sym_size(-1)});
  return at::where((rows >= begin).unsqueeze(1), own.transpose(1, 2), earlier).contiguous();
}

}  // namespace

OptionalTensor check_weights(const Checks& checks, const ConvArguments& arguments) {
  const Tensor& weight = arguments.weight;
  const c10::SymInt channels = arguments.x.sym_size(-1);
  checks.given("weight", weight);
  const c10::SymInt width = weight.dim() == 0 ? 1 : weight.sym_size(-1);
  checks.shape(
      "weight", weight,
      weight.dim() == 3 ? c10::SymDimVector{channels, 1, width} : c10::SymDimVector{channels, width});
  checks.shape("bias", arguments.bias, {channels});
  return arguments.bias.defined() ? OptionalTensor(arguments.bias.to(weight.scalar_type())) : std::nullopt;
}

ConvResult causal_conv(const ConvArguments& arguments) {
  const auto& [x, weight, given_bias, given_offsets, initial_state, silu, output_final_state] = arguments;
  const Checks checks(op, "x", x, 1);
  const OptionalTensor bias = check_weights(checks, arguments);
  const Tensor offsets = checks.offsets(given_offsets);
  checks.shape("initial_state", initial_state,
               {sequence_count(x, 1, offsets), x.sym_size(-1), weight.sym_size(-1) - 1});
  const OptionalTensor state =
      initial_state.defined() ? OptionalTensor(initial_state.to(x.scalar_type())) : std::nullopt;
  return {needs_gradients({x, weight, given_bias, initial_state})
              ? CausalConv::apply(x, weight, bias, if_defined(offsets), state, silu)
              : launch_forward(x, weight, bias, if_defined(offsets), state, silu),
          output_final_state ? last_rows(arguments, offsets).to(x.scalar_type()) : Tensor()};
}

Tensor causal_conv_step(const ConvArguments& arguments, const Tensor& states, const Tensor& slots) {
  const Checks checks(op, "x", arguments.x, 1);
  const OptionalTensor bias = check_weights(checks, arguments);
  checks.given("conv_states", states);
  checks.shape("conv_states", states,
               {pool_size(states), arguments.x.sym_size(-1), arguments.weight.sym_size(-1) - 1});
  checks.same_type("conv_states", states);
  const at::NoGradGuard no_gradients;
  return launch_step(arguments.x, arguments.weight, bias, arguments.silu, states,
                     if_defined(checks.slots(slots, states)));
}

}  // namespace gdncheck::ops
