#pragma once

#include "kernels/delta_rule/delta_rule.hpp"
#include "tests/kernels/support/device.hpp"

namespace gdncheck::kernels::testing {

enum class Decay : std::uint8_t {
  mixed,   // from head to head: g near -0.001, -0.03, -1 and -0.1
  none,    // g = 0
  strong,  // g near -8
  resets,  // mixed, with some g = -inf
  raw      // mixed, through a_log and dt_bias; beta is a logit, and both gates have the case's type
};

struct DeltaRuleCase {
  std::string name;
  Batch batch;
  DType dtype = DType::bf16;
  int key_heads = 2;
  int value_heads = 4;
  int key_dim = 128;
  int value_dim = 128;
  Decay decay = Decay::mixed;
  bool states = true;               // initial and final, with their gradients
  bool starts_from_zero = false;    // no initial state, despite `states`
  bool drops_final_state = false;   // likewise
  std::optional<DType> gate_dtype;  // in place of what `decay` implies
  bool l2norm = true;
  bool repeated_keys = false;
  double value_size = 1;     // of v and the initial state
  double gradient_size = 1;  // of the cotangents
  double beta_size = 1;      // its upper limit
  Placement setup;
};

inline void PrintTo(const DeltaRuleCase& test_case, std::ostream* out) {
  *out << test_case.name;
}  // NOLINT(readability-identifier-naming)

cuda::DeltaRulePath path_named(const std::string& target);

struct DeltaRuleArguments {
  DeltaRuleInputs in;
  DeltaRuleOutputs out;
  DeltaRuleGradients gradients;
};

/// Seeded inputs and cotangents. Rows that belong to no sequence hold NaN.
struct DeltaRuleProblem {
  explicit DeltaRuleProblem(DeltaRuleCase test_case);

  /// Whether `target` ("cpu", "general", "mma" or "hopper") claims to support this.
  [[nodiscard]] bool runs_on(const std::string& target) const;
  DeltaRuleArguments arguments(Device& device, bool inference = false) const;
  /// Forward, then backward unless `inference`.
  [[nodiscard]] Results run(const std::string& target, bool inference = false) const;
  /// One decode step, with the initial state as the pool. Its results are "o" and "final_state".
  [[nodiscard]] Results step(bool gpu, const std::vector<std::int64_t>& slots) const;

  DeltaRuleCase shape;
  float scale = 0.11F;
  Data q, k, v, g, beta, a_log, dt_bias, initial_state, d_o, d_final_state;
};

/// The token-by-token recurrence and its derivatives in fp64. It shares no code with the kernels.
Results recurrence(const DeltaRuleProblem& problem);

/// Tensor cores round their operands to 16 bits.
double tensor_core_limit(const std::string& name, DType dtype);

}  // namespace gdncheck::kernels::testing
