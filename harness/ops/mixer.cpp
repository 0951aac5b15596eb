#include "kernels/mixer/mixer.hpp"

#include <c10/core/GradMode.h>

#include "harness/ops/dispatch.hpp"
#include "harness/ops/mixer_parts.hpp"

namespace gdncheck::ops {
namespace {

constexpr const char* op = "mixer";

/// Returns [key_heads, key_dim].
c10::SymDimVector check(const MixerArguments& arguments) {
  const Tensor& z = arguments.z;
  const Checks checks(op, "z", z, 2);
  checks.given("qkv", arguments.qkv);
  require(arguments.qkv.dim() == z.dim() - 1, op, "qkv has shape ", arguments.qkv.sym_sizes(), ", but z has ",
          z.sym_sizes());
  const c10::SymInt channels = arguments.qkv.sym_size(-1);
  checks.tokens("qkv", arguments.qkv, {channels});
  checks.same_type("qkv", arguments.qkv);
  checks.tokens("a", arguments.a, {z.sym_size(-2)});
  checks.tokens("b", arguments.b, {z.sym_size(-2)});
  for (const auto& [name, parameter, size] : {std::tuple{"a_log", &arguments.a_log, z.sym_size(-2)},
                                              {"dt_bias", &arguments.dt_bias, z.sym_size(-2)},
                                              {"norm_weight", &arguments.norm_weight, z.sym_size(-1)}}) {
    checks.given(name, *parameter);
    checks.shape(name, *parameter, {size});
  }
  const c10::SymInt key_channels = channels - z.sym_size(-2) * z.sym_size(-1);
  require(arguments.key_heads > 0 && key_channels > 0 && key_channels % (2 * arguments.key_heads) == 0, op,
          "qkv has ", channels, " channels, which leaves ", key_channels,
          " for q and k; they do not divide into ", arguments.key_heads, " heads each");
  return {arguments.key_heads, key_channels / (2 * arguments.key_heads)};
}

DeltaRuleArguments delta_rule_arguments(const MixerArguments& arguments, const Tensor& mixed,
                                        c10::SymIntArrayRef key_shape) {
  const auto [q, k, v] = split_heads(mixed.detach(), key_shape, arguments.z.sym_sizes());
  return {.q = q,
          .k = k,
          .v = v,
          .g = arguments.a,
          .beta = arguments.b,
          .offsets = arguments.offsets,
          .a_log = arguments.a_log,
          .dt_bias = arguments.dt_bias,
          .l2norm = true,
          .beta_is_logit = true,
          .path = arguments.path};
}

Tensor separately(const MixerArguments& arguments, c10::SymIntArrayRef key_shape) {
  const Tensor o = [&] {  // frees the conv's output before the norm allocates, unless backward needs it
    const Tensor mixed =
        causal_conv({.x = arguments.qkv, .weight = arguments.conv_weight, .offsets = arguments.offsets}).y;
    return delta_rule(delta_rule_arguments(arguments, mixed, key_shape), mixed).o;
  }();
  return gated_norm(o, arguments.z, arguments.norm_weight, arguments.epsilon);
}

kernels::MixerInputs bind(Call& call, const MixerArguments& arguments, c10::SymIntArrayRef key_shape) {
  const Tensor& z = arguments.z;
  const kernels::Packing packing = call.packing(z, 2, arguments.offsets);
  const auto heads = static_cast<int>(z.size(-2));
  const auto value_dim = static_cast<int>(z.size(-1));
  const auto key_dim = static_cast<int>(key_shape[1].expect_int());
  return {.conv = {.packing = packing,
                   .dtype = dtype_of(z),
                   .channels = static_cast<int>(arguments.qkv.size(-1)),
                   .width = static_cast<int>(arguments.conv_weight.size(-1)),
                   .x = call.rows(arguments.qkv, 1),
                   .weight_dtype = dtype_of(arguments.conv_weight),
                   .weight = call.contiguous(arguments.conv_weight)},
          .rule = {.packing = packing,
                   .dtype = dtype_of(z),
                   .key_heads = static_cast<int>(arguments.key_heads),
                   .value_heads = heads,
                   .key_dim = key_dim,
                   .value_dim = value_dim,
                   .scale = static_cast<float>(1 / std::sqrt(key_dim)),
                   .l2norm = true,
                   .g_dtype = dtype_of(arguments.a),
                   .beta_dtype = dtype_of(arguments.b),
                   .g = call.rows(arguments.a, 1),
                   .beta = call.rows(arguments.b, 1),
                   .a_log = call.floats(arguments.a_log),
                   .dt_bias = call.floats(arguments.dt_bias),
                   .beta_is_logit = true},
          .norm = {.tokens = packing.tokens,
                   .heads = heads,
                   .dim = value_dim,
                   .dtype = dtype_of(z),
                   .epsilon = static_cast<float>(arguments.epsilon),
                   .z = call.rows(z, 2),
                   .weight_dtype = dtype_of(arguments.norm_weight),
                   .weight = call.contiguous(arguments.norm_weight)}};
}

/// Undefined if the kernels cannot fuse these arguments.
Tensor fused(const MixerArguments& arguments, c10::SymIntArrayRef key_shape) {
  if constexpr (built_with_cuda) {
    namespace cuda = kernels::cuda;
    Call call(arguments.z);
    const kernels::MixerInputs in = bind(call, arguments, key_shape);
    for (const auto path : {cuda::DeltaRulePath::hopper, cuda::DeltaRulePath::mma}) {
      const bool is_wanted = arguments.path.empty() || arguments.path == cuda::name(path);
      if (!is_wanted || !cuda::fuses_mixer(path, in)) continue;
      Tensor y = result_like(arguments.z);
      cuda::mixer_forward(path, in, output_rows(y, 2), call.scratch(cuda::mixer_scratch(path, in)),
                          call.stream());
      return y;
    }
  }
  return {};
}

/// Fused where the kernels can. That depends on addresses, so it is decided here, out of torch.compile's
/// sight.
Tensor infer(const Tensor& qkv, const Tensor& z, const Tensor& a, const Tensor& b, const Tensor& conv_weight,
             const Tensor& a_log, const Tensor& dt_bias, const Tensor& norm_weight, std::int64_t key_heads,
             const OptionalTensor& offsets, double epsilon, std::string_view path) {
  if (z.is_meta()) return result_like(z);
  const MixerArguments arguments{qkv,         z,
                                 a,           b,
                                 conv_weight, a_log,
                                 dt_bias,     norm_weight,
                                 key_heads,   or_undefined(offsets),
                                 epsilon,     std::string(path)};
  const c10::SymDimVector key_shape = check(arguments);
  if (Tensor y = z.is_cuda() ? fused(arguments, key_shape) : Tensor(); y.defined()) return y;
  const c10::NoGradGuard no_gradients;
  return separately(arguments, key_shape);
}

const Launcher<infer> launch_inference(
    "_mixer_forward(Tensor qkv, Tensor z, Tensor a, Tensor b, Tensor conv_weight, Tensor a_log, Tensor "
    "dt_bias, "
    "Tensor norm_weight, int key_heads, Tensor? offsets, float epsilon, str path) -> Tensor");

}  // namespace

std::array<Tensor, 3> split_heads(const Tensor& joined, c10::SymIntArrayRef key_shape,
                                  c10::SymIntArrayRef value_shape) {
  c10::SymInt start = 0;
  const auto next = [&](c10::SymIntArrayRef shape) {
    const c10::SymIntArrayRef heads = shape.slice(shape.size() - 2);
    const c10::SymInt first = std::exchange(start, start + heads[0] * heads[1]);
    return joined.slice_symint(-1, first, start).unflatten_symint(-1, heads);
  };
  return {next(key_shape), next(key_shape), next(value_shape)};
}

Tensor mixer(const MixerArguments& arguments) {
  const auto& [qkv, z, a, b, conv_weight, a_log, dt_bias, norm_weight, key_heads, offsets, epsilon, path] =
      arguments;
  const c10::SymDimVector key_shape = check(arguments);
  if (needs_gradients({qkv, z, a, b, conv_weight, a_log, dt_bias, norm_weight}))
    return separately(arguments, key_shape);
  const Checks checks(op, "qkv", qkv, 1);
  check_weights(checks, {.x = qkv, .weight = conv_weight});
  return launch_inference(qkv, z, a, b, conv_weight, a_log.to(at::kFloat), dt_bias.to(at::kFloat),
                          norm_weight, key_heads, if_defined(checks.offsets(offsets)), epsilon, path);
}

Tensor mixer_step(const MixerArguments& arguments, const Tensor& conv_states, const Tensor& states,
                  const Tensor& slots) {
  const c10::SymDimVector key_shape = check(arguments);
  require(!arguments.offsets.defined() && arguments.path.empty(), op,
          "a decode step takes neither offsets nor a path");
  const c10::NoGradGuard no_gradients;
  // Nothing may be refused once the conv's states have moved on.
  check_delta_rule_step(delta_rule_arguments(arguments, arguments.qkv, key_shape), states, slots);
  require(arguments.epsilon >= 0, op, "epsilon must not be negative, but is ", arguments.epsilon);
  const Tensor mixed =
      causal_conv_step({.x = arguments.qkv, .weight = arguments.conv_weight}, conv_states, slots);
  const Tensor o = delta_rule_step(delta_rule_arguments(arguments, mixed, key_shape), states, slots);
  return gated_norm(o, arguments.z, arguments.norm_weight, arguments.epsilon);
}

}  // namespace gdncheck::ops
