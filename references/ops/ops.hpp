#pragma once

#include <functional>

#include "references/precision.hpp"
#include "references/tensors.hpp"

// The op table: everything in the model that a subject replaces or a fault wraps. Every op is differentiable
// by autograd. Rows past the last offset belong to no sequence; the reference ops give zeros there.
namespace gdncheck::references {

struct DeltaRuleArgs {
  at::Tensor q, k;           // [tokens, key_heads, key_dim]
  at::Tensor v;              // [tokens, value_heads, value_dim]
  at::Tensor g, beta;        // [tokens, value_heads]; g is the log of the decay
  at::Tensor initial_state;  // optional: [sequences, value_heads, key_dim, value_dim]
  // Optional, both or neither: [value_heads]. With them the log decay is -exp(a_log) softplus(g + dt_bias).
  at::Tensor a_log, dt_bias;
  Offsets offsets;
  double scale = 1;
  bool l2norm = false;
  bool beta_is_logit = false;
  bool output_final_state = false;
};

struct DeltaRuleResult {
  at::Tensor o;
  at::Tensor final_state;  // undefined unless asked for
};

/// Causal depthwise convolution, then SiLU.
struct ConvArgs {
  at::Tensor x;       // [tokens, channels]
  at::Tensor weight;  // [channels, width]; the last tap multiplies the current token
  at::Tensor bias;    // optional: [channels]
  Offsets offsets;
  bool silu = true;
  at::Tensor initial_state;  // optional: [sequences, channels, width - 1], the rows before each, oldest first
};

/// weight x / sqrt(mean x^2 + epsilon) SiLU(gate), over the last axis.
struct GatedNormArgs {
  at::Tensor x, gate;  // [tokens, heads, width]
  at::Tensor weight;   // [width]
  double epsilon = 1e-6;
};

struct AttentionArgs {
  at::Tensor q;     // [tokens, query_heads, width]
  at::Tensor k, v;  // [keys, kv_heads, width]
  Offsets offsets;
  /// Empty: the same as `offsets`. Otherwise a sequence's queries are its last tokens, as in decoding.
  Offsets key_offsets;
  double scale = 1;
  bool causal = true;
  /// Optional, without `key_offsets`: how many rows of each sequence are real. The rest are a gap.
  std::vector<std::int64_t> lengths;
  /// Optional: [tokens, keys], bool. A query sees a key only where this is true as well.
  at::Tensor mask;
};

struct Ops {
  std::function<DeltaRuleResult(const DeltaRuleArgs&)> delta_rule;
  std::function<at::Tensor(const ConvArgs&)> conv;
  std::function<at::Tensor(const GatedNormArgs&)> gated_norm;
  std::function<at::Tensor(const AttentionArgs&)> attention;
  /// attended sigmoid(gate), both [tokens, heads, width].
  std::function<at::Tensor(const at::Tensor& attended, const at::Tensor& gate)> attention_gate;
  /// The zero-centred norm: (1 + weight) x / sqrt(mean x^2 + epsilon).
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& weight, double epsilon)> rms_norm;
  /// Turns dims i and i + pairs of x [tokens, heads, width] by angles [tokens, pairs]; the rest pass through.
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& angles)> rotary;
  /// x weight^T + bias; `bias` is optional.
  std::function<at::Tensor(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias)> linear;
};

/// The equations in `precision`: the oracle, the yardstick, or the table in which a subject replaces some
/// ops. They take inputs of any floating type, on any device. Autograd gives a gradient its input's type, so
/// pass fp64 leaves to the oracle.
Ops reference_ops(const Precision& precision);

}  // namespace gdncheck::references
