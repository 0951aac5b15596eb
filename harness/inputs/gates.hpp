#pragma once

#include "harness/inputs/seeded.hpp"
#include "harness/scenario/case.hpp"

// Decays and write strengths, in fp64. Strong decay hides a leaked state and weak decay hides a wrong gate,
// so the default gives every batch both.
namespace gdncheck {

/// A_log, [heads].
at::Tensor draw_a_log(const Case& test, const Seeded& seeded, std::string_view name);
/// dt_bias, [heads].
at::Tensor draw_dt_bias(const Case& test, const Seeded& seeded, std::string_view name);

/// g, [tokens, heads].
at::Tensor draw_log_decay(const Case& test, const Seeded& seeded);
/// What a layer projects for the gate, before A_log and dt_bias: [tokens, heads].
at::Tensor draw_raw_gate(const Case& test, const Seeded& seeded);

/// [tokens, heads].
at::Tensor draw_beta(const Case& test, const Seeded& seeded);
at::Tensor draw_beta_logit(const Case& test, const Seeded& seeded);

}  // namespace gdncheck
