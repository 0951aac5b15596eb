#include "kernels/delta_rule/validate.hpp"

#include "kernels/common/arguments.hpp"

namespace gdncheck::kernels {
namespace {

constexpr const char* op = delta_rule_name;
constexpr int most_heads = 65535;

template <class Rows>
void validate_tensors(const DeltaRuleInputs& in, Rows q, Rows k, Rows v, Rows g, Rows beta) {
  const std::int64_t tokens = in.packing.tokens;
  validate_rows(op, "q", q, tokens, std::int64_t{in.key_heads} * in.key_dim);
  validate_rows(op, "k", k, tokens, std::int64_t{in.key_heads} * in.key_dim);
  validate_rows(op, "v", v, tokens, std::int64_t{in.value_heads} * in.value_dim);
  validate_rows(op, "g", g, tokens, in.value_heads);
  validate_rows(op, "beta", beta, tokens, in.value_heads);
}

void validate_inputs(const DeltaRuleInputs& in) {
  validate_shapes(in);
  validate_tensors(in, in.q, in.k, in.v, in.g, in.beta);
  require((in.a_log == nullptr) == (in.dt_bias == nullptr), op, "pass both a_log and dt_bias, or neither");
}

}  // namespace

void validate_shapes(const DeltaRuleInputs& in) {
  validate_counts(op, in.packing);
  require(in.key_heads > 0 && in.value_heads > 0 && in.value_heads % in.key_heads == 0, op,
          "value heads must be a positive multiple of key heads, but there are ", in.value_heads, " and ",
          in.key_heads);
  require(in.value_heads <= most_heads, op, "at most ", most_heads, " heads are supported, but there are ",
          in.value_heads);
  require(in.key_dim > 0 && in.key_dim <= largest_head_dim && in.value_dim > 0 &&
              in.value_dim <= largest_head_dim,
          op, "head sizes must be between 1 and ", largest_head_dim, ", but keys have ", in.key_dim,
          " and values ", in.value_dim);
}

void validate(const DeltaRuleInputs& in, const DeltaRuleOutputs& out) {
  validate_inputs(in);
  validate_rows(op, "o", out.o, in.packing.tokens, std::int64_t{in.value_heads} * in.value_dim);
}

void validate(const DeltaRuleInputs& in, const DeltaRuleStep& step) {
  validate(in, DeltaRuleOutputs{.o = step.o});
  validate_step(op, in.packing, step.states, step.slots);
  require(in.initial_state == nullptr, op, "a decode step takes no initial state");
}

void validate(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients) {
  validate_inputs(in);
  validate_rows(op, "d_o", gradients.d_o, in.packing.tokens, std::int64_t{in.value_heads} * in.value_dim);
  validate_tensors(in, gradients.dq, gradients.dk, gradients.dv, gradients.dg, gradients.dbeta);
  require(in.a_log == nullptr || (gradients.d_a_log != nullptr && gradients.d_dt_bias != nullptr), op,
          "a_log and dt_bias need d_a_log and d_dt_bias");
}

}  // namespace gdncheck::kernels
