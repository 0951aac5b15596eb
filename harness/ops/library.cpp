#include <torch/library.h>

#include "harness/ops/mixer_parts.hpp"

// The ops under torch.ops.gdncheck.
namespace gdncheck::ops {
namespace {

using WithState = std::tuple<Tensor, OptionalTensor>;

WithState call_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                          const Tensor& beta, const OptionalTensor& offsets,
                          const OptionalTensor& initial_state, const OptionalTensor& a_log,
                          const OptionalTensor& dt_bias, std::optional<double> scale, bool l2norm,
                          bool beta_is_logit, bool output_final_state, std::string path, bool recompute) {
  const DeltaRuleResult result = delta_rule(
      {q, k, v, g, beta, or_undefined(offsets), or_undefined(initial_state), or_undefined(a_log),
       or_undefined(dt_bias), scale, l2norm, beta_is_logit, output_final_state, std::move(path), recompute});
  return {result.o, if_defined(result.final_state)};
}

Tensor call_delta_rule_step(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                            const Tensor& beta, const Tensor& states, const OptionalTensor& slots,
                            const OptionalTensor& a_log, const OptionalTensor& dt_bias,
                            std::optional<double> scale, bool l2norm, bool beta_is_logit) {
  return delta_rule_step(
      {q, k, v, g, beta, {}, {}, or_undefined(a_log), or_undefined(dt_bias), scale, l2norm, beta_is_logit},
      states, or_undefined(slots));
}

WithState call_causal_conv(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                           const OptionalTensor& offsets, const OptionalTensor& initial_state, bool silu,
                           bool output_final_state) {
  const ConvResult result = causal_conv({x, weight, or_undefined(bias), or_undefined(offsets),
                                         or_undefined(initial_state), silu, output_final_state});
  return {result.y, if_defined(result.final_state)};
}

Tensor call_causal_conv_step(const Tensor& x, const Tensor& weight, const Tensor& states,
                             const OptionalTensor& slots, const OptionalTensor& bias, bool silu) {
  return causal_conv_step({.x = x, .weight = weight, .bias = or_undefined(bias), .silu = silu}, states,
                          or_undefined(slots));
}

Tensor call_mixer(const Tensor& qkv, const Tensor& z, const Tensor& a, const Tensor& b,
                  const Tensor& conv_weight, const Tensor& a_log, const Tensor& dt_bias,
                  const Tensor& norm_weight, std::int64_t key_heads, const OptionalTensor& offsets,
                  double epsilon, std::string path) {
  return mixer({qkv, z, a, b, conv_weight, a_log, dt_bias, norm_weight, key_heads, or_undefined(offsets),
                epsilon, std::move(path)});
}

Tensor call_mixer_step(const Tensor& qkv, const Tensor& z, const Tensor& a, const Tensor& b,
                       const Tensor& conv_weight, const Tensor& a_log, const Tensor& dt_bias,
                       const Tensor& norm_weight, std::int64_t key_heads, const Tensor& conv_states,
                       const Tensor& states, const OptionalTensor& slots, double epsilon) {
  return mixer_step({qkv, z, a, b, conv_weight, a_log, dt_bias, norm_weight, key_heads, {}, epsilon},
                    conv_states, states, or_undefined(slots));
}

}  // namespace

// NOLINTNEXTLINE(misc-use-anonymous-namespace)
TORCH_LIBRARY_FRAGMENT(gdncheck, library) {
  const std::string rule = "(Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, ";
  const std::string gates =
      "Tensor? a_log=None, Tensor? dt_bias=None, float? scale=None, bool l2norm=False, bool "
      "beta_is_logit=False";
  const std::string layer =
      "(Tensor qkv, Tensor z, Tensor a, Tensor b, Tensor conv_weight, Tensor a_log, Tensor dt_bias, Tensor "
      "norm_weight, int key_heads, ";
  const auto define = [&](const std::string& schema, auto* function) {
    library.def(schema.c_str(), function, {at::Tag::pt2_compliant_tag});
  };
  define("delta_rule" + rule + "Tensor? offsets=None, Tensor? initial_state=None, " + gates +
             ", bool output_final_state=False, str path='', bool recompute=False) -> (Tensor, Tensor?)",
         call_delta_rule);
  define("delta_rule_step" + rule + "Tensor(a!) states, Tensor? slots=None, " + gates + ") -> Tensor",
         call_delta_rule_step);
  define(
      "causal_conv(Tensor x, Tensor weight, Tensor? bias=None, Tensor? offsets=None, Tensor? "
      "initial_state=None, bool silu=True, bool output_final_state=False) -> (Tensor, Tensor?)",
      call_causal_conv);
  define(
      "causal_conv_step(Tensor x, Tensor weight, Tensor(a!) states, Tensor? slots=None, Tensor? bias=None, "
      "bool silu=True) -> Tensor",
      call_causal_conv_step);
  define("gated_norm(Tensor x, Tensor z, Tensor weight, float epsilon=1e-6) -> Tensor", gated_norm);
  define("mixer" + layer + "Tensor? offsets=None, float epsilon=1e-6, str path='') -> Tensor", call_mixer);
  define("mixer_step" + layer +
             "Tensor(a!) conv_states, Tensor(b!) states, Tensor? slots=None, float epsilon=1e-6) -> Tensor",
         call_mixer_step);
}

}  // namespace gdncheck::ops
