#include "harness/inputs/gates.hpp"

#include <ATen/ops/tensor.h>

namespace gdncheck {
namespace {

constexpr double kResetShare = 0.03;

std::vector<std::int64_t> per_token(const Case& test) {
  return {test.batch.tokens(), test.model.value_heads};
}

std::vector<double> regime_rates(Gates gates) {
  switch (gates) {
    case Gates::none:
      return {1e-12};
    case Gates::weak:
    case Gates::resets:
      return {1e-3, 1e-2, 1e-4, 3e-3};
    case Gates::strong:
      return {5, 20, 10, 2};
    case Gates::wide:
      return {0.01, 1};
    case Gates::mixed:
      break;
  }
  return {0.003, 0.7, 0.03, 3, 0.0005, 0.15, 0.01, 1.5};
}

/// Each head's typical decay per token. The seed moves the pattern, so that no head is always the fast one.
at::Tensor head_rates(const Case& test) {
  const std::vector<double> pattern = regime_rates(test.inputs.gates);
  std::vector<double> rates(test.model.value_heads);
  for (std::size_t head = 0; head < rates.size(); ++head)
    rates[head] = pattern[(head + test.seed) % pattern.size()];
  return at::tensor(rates, at::kDouble);
}

}  // namespace

at::Tensor draw_a_log(const Case& test, const Seeded& seeded, std::string_view name) {
  return head_rates(test).log() + seeded.uniform(name, {test.model.value_heads}, 0.2, 0.8);
}

at::Tensor draw_dt_bias(const Case& test, const Seeded& seeded, std::string_view name) {
  return seeded.uniform(name, {test.model.value_heads}, -1.5, -0.25);
}

at::Tensor draw_log_decay(const Case& test, const Seeded& seeded) {
  const auto shape = per_token(test);
  at::Tensor g = -head_rates(test) * seeded.normal("g", shape, 0.7).exp();
  switch (test.inputs.gates) {
    case Gates::none:
      return at::zeros_like(g);
    case Gates::wide:
      g = -head_rates(test) * seeded.uniform("g", shape, -12, 4.5).exp();
      return g.masked_fill(seeded.chance("g.zero", shape, 0.06), 0);
    case Gates::resets:
      return g.masked_fill(seeded.chance("g.reset", shape, kResetShare), -120);
    default:
      return g;
  }
}

at::Tensor draw_raw_gate(const Case& test, const Seeded& seeded) {
  const auto shape = per_token(test);
  const at::Tensor raw = seeded.normal("g", shape, test.inputs.gates == Gates::wide ? 8 : 1.2);
  const bool has_spikes = test.inputs.gates == Gates::wide || test.inputs.gates == Gates::resets;
  // Past 88, a softplus written as log(1 + exp(x)) overflows.
  return has_spikes ? raw.masked_fill(seeded.chance("g.reset", shape, kResetShare), 100) : raw;
}

at::Tensor draw_beta_logit(const Case& test, const Seeded& seeded) {
  return seeded.normal("beta", per_token(test), test.inputs.betas == Betas::extreme ? 12 : 1.5);
}

at::Tensor draw_beta(const Case& test, const Seeded& seeded) {
  const at::Tensor beta = draw_beta_logit(test, seeded).sigmoid();
  if (test.inputs.betas == Betas::extreme)
    return beta.masked_fill(beta < 1e-4, 0).masked_fill(beta > 0.9999, 1);
  return test.inputs.betas == Betas::large ? 1.9 * beta : beta;
}

}  // namespace gdncheck
