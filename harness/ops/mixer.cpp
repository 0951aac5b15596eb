#include <c10/core/GradMode.h>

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
  const c10::SymDimVector key_shape = check(arguments);
  const Tensor o = [&] {  // frees the conv's output before the norm allocates, unless backward needs it
    const Tensor mixed =
        causal_conv({.x = arguments.qkv, .weight = arguments.conv_weight, .offsets = arguments.offsets}).y;
    return delta_rule(delta_rule_arguments(arguments, mixed, key_shape), mixed).o;
  }();
  return gated_norm(o, arguments.z, arguments.norm_weight, arguments.epsilon);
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
