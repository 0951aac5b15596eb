#include "references/ops/delta_rule.hpp"

#include <ATen/ops/softplus.h>

#include <cmath>

#include "references/aten.hpp"
#include "references/autograd.hpp"
#include "references/ops/chunk_plan.hpp"
#include "references/ops/sweep.hpp"
#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

std::vector<std::int64_t> state_shape(const DeltaRuleArgs& args) {
  return {std::ssize(args.offsets) - 1, args.v.size(1), args.k.size(2), args.v.size(2)};
}

void require_shape(const char* name, const at::Tensor& x, at::IntArrayRef shape) {
  if (x.defined() && x.sizes() == shape) return;
  refuse("[delta_rule] {} must be {}, but is {}", name, c10::str(shape),
         x.defined() ? c10::str(x.sizes()) : "absent");
}

void require_arguments(const DeltaRuleArgs& args) {
  if (args.k.dim() != 3 || args.v.dim() != 3) refuse("[delta_rule] k and v must be [tokens, heads, width]");
  const std::int64_t tokens = args.k.size(0);
  const std::int64_t heads = args.v.size(1);
  require_offsets(args.offsets, tokens);
  require_shape("q", args.q, args.k.sizes());
  require_shape("v", args.v, {tokens, heads, args.v.size(2)});
  require_shape("g", args.g, {tokens, heads});
  require_shape("beta", args.beta, {tokens, heads});
  if (args.initial_state.defined()) require_shape("initial_state", args.initial_state, state_shape(args));
  if (args.a_log.defined() || args.dt_bias.defined()) {
    require_shape("a_log", args.a_log, {heads});
    require_shape("dt_bias", args.dt_bias, {heads});
  }
  if (args.k.size(1) == 0 || heads % args.k.size(1) != 0) {
    refuse("[delta_rule] {} key heads do not divide {} value heads", args.k.size(1), heads);
  }
}

at::Tensor log_decay(const DeltaRuleArgs& args, const Precision& p) {
  constexpr double kLinearFrom = 40;  // where softplus(x) equals x even in fp64
  if (!args.a_log.defined()) return p.widen(args.g);
  return -p.widen(args.a_log).exp() * at::softplus(p.widen(args.g) + p.widen(args.dt_bias), 1, kLinearFrom);
}

at::Tensor write_strength(const DeltaRuleArgs& args, const Precision& p) {
  return args.beta_is_logit ? p.widen(args.beta).sigmoid() : p.widen(args.beta);
}

DeltaRuleArgs outside_autograd(DeltaRuleArgs args) {
  for (at::Tensor* x :
       {&args.q, &args.k, &args.v, &args.g, &args.beta, &args.initial_state, &args.a_log, &args.dt_bias}) {
    *x = detached(*x);
  }
  return args;
}

/// The arguments with g and beta as the recurrence uses them.
DeltaRuleArgs with_plain_gates(const DeltaRuleArgs& args, const Precision& precision) {
  DeltaRuleArgs plain = args;
  // exp() of these is already zero or as good as zero, and -inf would give NaN in differences.
  plain.g = log_decay(args, precision).clamp_min(precision.is_exact() ? -750 : -100);
  plain.beta = write_strength(args, precision);
  if (args.beta_is_logit) plain.beta = precision.round(plain.beta);
  return plain;
}

at::Tensor wide_zeros(at::IntArrayRef shape, const DeltaRuleArgs& args, const Precision& precision) {
  return at::zeros(shape, args.v.options().dtype(precision.wide()));
}

/// Empty sequences pass their state straight through, and the sweep never visits them.
at::Tensor passed_through(const at::Tensor& states, const DeltaRuleArgs& args, const Precision& precision) {
  const at::Tensor result = wide_zeros(state_shape(args), args, precision);
  return states.defined() ? result.copy_(states) : result;
}

DeltaRuleResult blank_result(const DeltaRuleArgs& args, const Precision& precision) {
  return {wide_zeros(args.v.sizes(), args, precision),
          args.output_final_state ? passed_through(args.initial_state, args, precision) : at::Tensor()};
}

/// Takes gradients of the plain gates back to the gates as given.
void chain_gates(const DeltaRuleArgs& args, const DeltaRuleArgs& plain, const Precision& p,
                 DeltaRuleGradients& d) {
  const auto covered = [&](const at::Tensor& x) { return x.narrow(0, 0, args.offsets.back()); };
  if (args.beta_is_logit) {
    covered(d.beta).mul_(covered(write_strength(args, p) * (-p.widen(args.beta)).sigmoid()));
  }
  if (!args.a_log.defined()) return;
  const at::Tensor slope =
      covered(-p.widen(args.a_log).exp() * (p.widen(args.g) + p.widen(args.dt_bias)).sigmoid());
  // The tokens of a chunk share the errors of their running sum, so these do not add up independently.
  const double shared = std::sqrt(std::min(longest_sequence(args.offsets), kLongestChunk));
  const auto total = [&](const at::Tensor& terms) { return terms.square().sum(0).sqrt() * shared; };
  d.a_log = (covered(d.g) * covered(plain.g)).sum(0);
  d.a_log_terms = total(covered(d.g_terms) * covered(plain.g));
  d.dt_bias = covered(d.g).mul_(slope).sum(0);
  d.dt_bias_terms = total(covered(d.g_terms).mul_(slope.abs()));
}

DifferentiatedDeltaRule differentiate(const DeltaRuleArgs& args, const at::Tensor& d_o,
                                      const at::Tensor& d_final_state, const Precision& precision,
                                      DeltaRuleResult result) {
  const auto like = [&](const at::Tensor& x) { return wide_zeros(x.sizes(), args, precision); };
  DifferentiatedDeltaRule all{std::move(result),
                              {like(args.q), like(args.k), like(args.v), like(args.g), like(args.beta)}};
  DeltaRuleGradients& d = all.gradients;
  d.g_terms = like(args.g);
  if (args.initial_state.defined()) d.initial_state = passed_through(d_final_state, args, precision);

  const DeltaRuleArgs plain = with_plain_gates(args, precision);
  sweep_delta_rule(plain, d_o.defined() ? d_o : like(args.v), d_final_state, precision, all);
  chain_gates(args, plain, precision, d);
  for (at::Tensor* x : {&d.q, &d.k, &d.v}) *x = precision.round(*x);
  // Gates that come in 16 bits get their gradients in 16 bits. Plain g is always fp32.
  if (args.beta_is_logit || args.beta.element_size() == 2) d.beta = precision.round(d.beta);
  if (args.a_log.defined() || args.g.element_size() == 2) d.g = precision.round(d.g);
  return all;
}

}  // namespace

DifferentiatedDeltaRule differentiate_delta_rule(const DeltaRuleArgs& args, const at::Tensor& d_o,
                                                 const at::Tensor& d_final_state,
                                                 const Precision& precision) {
  require_arguments(args);
  const DeltaRuleArgs fixed = outside_autograd(args);
  DifferentiatedDeltaRule all =
      differentiate(fixed, detached(d_o), detached(d_final_state), precision, blank_result(fixed, precision));
  all.result.o = precision.round(all.result.o);
  return all;
}

DeltaRuleResult delta_rule(const DeltaRuleArgs& args, const Precision& precision) {
  require_arguments(args);
  const DeltaRuleArgs fixed = outside_autograd(args);
  const DeltaRuleResult result = blank_result(fixed, precision);
  sweep_delta_rule(with_plain_gates(fixed, precision), {}, {}, precision, {result, {}});

  const Tensors outputs = attach_backward(
      {args.q, args.k, args.v, args.g, args.beta, args.initial_state, args.a_log, args.dt_bias},
      {result.o, result.final_state}, [fixed, precision](const Tensors& cotangents) {
        const auto d = differentiate(fixed, cotangents[0], cotangents[1], precision, {}).gradients;
        return Tensors{d.q, d.k, d.v, d.g, d.beta, d.initial_state, d.a_log, d.dt_bias};
      });
  return {precision.store(outputs[0]), outputs[1]};
}

DeltaRuleResult delta_rule_recurrence(const DeltaRuleArgs& args) {
  require_arguments(args);
  const Precision exact;
  const auto per_value_head = [&](const at::Tensor& raw) {
    at::Tensor x = exact.widen(raw);
    if (args.l2norm) x = x / (x.square().sum(-1, true) + kL2NormEpsilon).sqrt();
    return x.repeat_interleave(args.v.size(1) / args.k.size(1), 1).unsqueeze(3).unbind();
  };
  const Tensors q = per_value_head(args.q);
  const Tensors k = per_value_head(args.k);
  const Tensors v = exact.widen(args.v).unsqueeze(2).unbind();
  const Tensors decay = log_decay(args, exact).exp().unsqueeze(2).unsqueeze(3).unbind();
  const Tensors beta = write_strength(args, exact).unsqueeze(2).unsqueeze(3).unbind();
  const at::Tensor initial = passed_through(args.initial_state, args, exact);

  Tensors outputs;
  Tensors final_states;
  for (std::int64_t sequence = 0; sequence < initial.size(0); ++sequence) {
    at::Tensor state = initial[sequence];
    for (std::int64_t t = args.offsets[sequence]; t < args.offsets[sequence + 1]; ++t) {
      state = state * decay[t];
      state = state + k[t].bmm(beta[t] * (v[t] - k[t].mT().bmm(state)));
      outputs.push_back(q[t].mT().bmm(state).transpose(0, 1) * args.scale);
    }
    final_states.push_back(state);
  }
  outputs.push_back(wide_zeros(args.v.slice(0, args.offsets.back()).sizes(), args, exact));
  return {at::cat(outputs), args.output_final_state ? at::stack(final_states) : at::Tensor()};
}

}  // namespace gdncheck::references
