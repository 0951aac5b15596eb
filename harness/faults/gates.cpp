#include <numbers>

#include "harness/faults/wrappers.hpp"

// Faults in the decay g and the write strength beta.
namespace gdncheck {
namespace {

Change change_decay(std::function<at::Tensor(const at::Tensor& g, const Offsets&)> change) {
  return before_delta_rule([change = std::move(change)](DeltaRuleArgs& args) {
    unfuse_gates(args);
    args.g = change(args.g, args.offsets);
  });
}

at::Tensor delayed(const at::Tensor& g, const Offsets& offsets) {
  return g.roll(1, 0).masked_fill(token_numbers(offsets, g) == 0, 0);
}

/// The state is multiplied by g itself. That factor is negative, so the state's sign alternates: the same as
/// decaying by |g|, with every other v and o negated.
DeltaRuleResult multiply_by_log(DeltaRuleArgs args, const DeltaRule& inner) {
  unfuse_gates(args);
  const at::Tensor sign = 1 - 2 * (token_numbers(args.offsets, args.v) % 2);
  args.g = (-args.g).clamp_min(1e-30).log();
  args.v = args.v * sign;
  return {inner(args).o * sign, {}};
}

/// beta (v - S^T k) on the state before its decay is (beta / decay) (decay v - (decay S)^T k).
void update_before_decay(DeltaRuleArgs& args) {
  unfuse_gates(args);
  const at::Tensor decay = args.g.clamp_min(-30).exp();
  args.g = args.g.clamp_min(-30);
  args.beta = args.beta / decay;
  args.v = (args.v * decay.unsqueeze(-1)).to(args.v.scalar_type());
}

/// The differences of each chunk's cumulative sum, once that has been rounded.
at::Tensor from_rounded_sums(const at::Tensor& g, const Offsets& offsets) {
  const at::Tensor in_chunk = token_numbers(offsets, g) % kChunk;
  const at::Tensor total = g.detach().to(at::kDouble).cumsum(0);
  const at::Tensor start = token_numbers({0, g.size(0)}, g) - in_chunk;
  const at::Tensor sums = total - (total - g.detach()).index_select(0, start.flatten());
  const at::Tensor rounded = sums.to(at::kBFloat16).to(g.scalar_type());
  const at::Tensor steps = rounded - rounded.roll(1, 0).masked_fill(in_chunk == 0, 0);
  return steps + (g - g.detach());
}

bool fuses_gate(const Case& test) { return has_gdn_mixer(test) || test.op.fused_gate; }
bool fuses_beta(const Case& test) { return has_gdn_mixer(test) || test.op.fused_beta; }

}  // namespace

std::vector<Injection> gate_injections() {
  const auto learns = [](const Case& test) { return has_delta_rule(test) && test.backward; };
  return {
      {"gate-space", has_delta_rule, change_decay([](const at::Tensor& g, auto&) { return g.exp(); }),
       "exp(g) taken for g"},
      {"gate-space", has_stateless_delta_rule, around_delta_rule(multiply_by_log), "g taken for exp(g)"},
      {"gate-base-two", has_delta_rule,
       change_decay([](const at::Tensor& g, auto&) { return g * std::numbers::ln2; })},
      {"gate-shift", has_delta_rule, change_decay(delayed)},
      {"gate-dropped", has_delta_rule, change_decay([](const at::Tensor& g, auto&) { return g * 0; })},
      {"decay-order", [](const Case& test) { return has_delta_rule(test) && test.dtype != Dtype::fp16; },
       before_delta_rule(update_before_decay)},
      {"dt-bias-dropped", fuses_gate, before_delta_rule([](DeltaRuleArgs& args) {
         if (args.dt_bias.defined()) args.dt_bias = args.dt_bias * 0;
       })},
      {"gates-swapped", [](const Case& test) { return fuses_gate(test) && fuses_beta(test); },
       before_delta_rule([](DeltaRuleArgs& args) { std::swap(args.g, args.beta); })},
      {"beta-space", has_delta_rule,
       before_delta_rule([](DeltaRuleArgs& args) { args.beta = args.beta.sigmoid(); }), "twice"},
      {"beta-space", fuses_beta, before_delta_rule([](DeltaRuleArgs& args) { args.beta_is_logit = false; }),
       "not at all"},
      {"gate-precision", has_delta_rule, change_decay(from_rounded_sums)},
      {"gate-gradient-dropped", learns,
       change_decay([](const at::Tensor& g, auto&) { return g.detach() + 0 * g; }), "g"},
      {"gate-gradient-dropped", learns,
       before_delta_rule([](DeltaRuleArgs& args) { args.beta = args.beta.detach() + 0 * args.beta; }),
       "beta"},
  };
}

}  // namespace gdncheck
