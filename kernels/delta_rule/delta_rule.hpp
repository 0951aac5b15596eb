#pragma once

#include <string_view>

#include "kernels/common/types.hpp"

// The gated delta rule. For each value head, with a [key_dim, value_dim] state S:
//   S = exp(g) S;  S += k (beta (v - S^T k))^T;  o = scale S^T q.
// Value head h uses key head h / (value_heads / key_heads). Bad arguments throw std::invalid_argument.
namespace gdncheck::kernels {

struct DeltaRuleInputs {
  Packing packing;
  DType dtype = DType::bf16;  // of q, k, v, o and their gradients
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  float scale = 1;
  bool l2norm = false;  // divide q and k by sqrt(sum of squares + 1e-6) first

  InputRows q, k;  // [tokens, key_heads, key_dim]
  InputRows v;     // [tokens, value_heads, value_dim]

  DType g_dtype = DType::f32;  // also of dg
  DType beta_dtype = DType::f32;
  InputRows g, beta;  // [tokens, value_heads]; g is the log of the decay
  // [value_heads], both or neither. With them the log decay is -exp(a_log) softplus(g + dt_bias).
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  bool beta_is_logit = false;  // apply a sigmoid first

  const float* initial_state = nullptr;  // [sequences, value_heads, key_dim, value_dim]; null: zeros
};

struct DeltaRuleOutputs {
  OutputRows o;                  // shaped like v
  float* final_state = nullptr;  // optional; shaped like initial_state
};

/// Every gradient is overwritten, not accumulated.
struct DeltaRuleGradients {
  InputRows d_o;
  const float* d_final_state = nullptr;  // null: zeros. Must be null unless forward wrote final_state
  OutputRows dq, dk, dv, dg, dbeta;
  float* d_a_log = nullptr;  // needed with a_log
  float* d_dt_bias = nullptr;
  float* d_initial_state = nullptr;  // optional
};

/// One token for each sequence. Updates `states` in place of using an initial state.
struct DeltaRuleStep {
  OutputRows o;
  float* states = nullptr;  // [slots.count, value_heads, key_dim, value_dim]
  StateSlots slots;
};

namespace cpu {
void delta_rule_forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out);
void delta_rule_backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients);
void delta_rule_step(const DeltaRuleInputs& in, const DeltaRuleStep& step);
}  // namespace cpu

namespace cuda {

enum class DeltaRulePath : std::uint8_t {
  hopper,   // wgmma; 16-bit types, head sizes up to 128 in multiples of 8, rows aligned to 16 bytes
  mma,      // the same on mma.sync
  general,  // any dtype and alignment, head sizes up to 256
};

std::string_view name(DeltaRulePath path);
/// Whether `path` can run these inputs on the current GPU.
bool supports(DeltaRulePath path, const DeltaRuleInputs& in);
DeltaRulePath fastest_path(const DeltaRuleInputs& in);

/// GPU memory that the caller provides, uninitialised and aligned to 256 bytes. Depends on shapes alone.
struct DeltaRuleMemory {
  std::size_t saved = 0;  // written by forward, read by backward
  std::size_t forward_scratch = 0;
  std::size_t backward_scratch = 0;
};
DeltaRuleMemory delta_rule_memory(DeltaRulePath path, const DeltaRuleInputs& in);

struct DeltaRuleLaunch {
  DeltaRulePath path = DeltaRulePath::general;
  void* saved = nullptr;  // null in forward: no backward will follow
  void* scratch = nullptr;
  Stream stream = nullptr;
};

// These only enqueue work: no allocation and no host sync, so CUDA graphs can capture them.
void delta_rule_forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out,
                        const DeltaRuleLaunch& launch);
void delta_rule_backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients,
                         const DeltaRuleLaunch& launch);
void delta_rule_step(const DeltaRuleInputs& in, const DeltaRuleStep& step, Stream stream);

}  // namespace cuda
}  // namespace gdncheck::kernels
