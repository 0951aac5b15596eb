#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

// Our kernels as differentiable ATen functions. They run on the device that holds their inputs, on its
// current stream, without a host sync. Bad arguments throw std::invalid_argument.
//
// Token tensors are [tokens, ...] or [batch, length, ...], in fp32, fp16 or bf16. Slices of a wider
// projection are read in place. An undefined tensor is an absent argument.
//
// `offsets` (cu_seqlens) is int32 or int64, [sequences + 1], and needs a batch of 1. Without it each batch
// row is one sequence. Offsets on the host are checked, then copied to the GPU if need be; malformed ones on
// the GPU give NaN. Rows past the last offset get zero outputs and gradients.
namespace gdncheck::ops {

struct DeltaRuleArguments {
  at::Tensor q, k;     // [..., key_heads, key_dim]
  at::Tensor v;        // [..., value_heads, value_dim]
  at::Tensor g, beta;  // [..., value_heads]; g is the log of the decay
  at::Tensor offsets;
  at::Tensor initial_state;     // [sequences, value_heads, key_dim, value_dim]
  at::Tensor a_log, dt_bias;    // [value_heads]: the log decay is -exp(a_log) softplus(g + dt_bias)
  std::optional<double> scale;  // default: key_dim^-1/2
  bool l2norm = false;          // of q and k
  bool beta_is_logit = false;
  bool output_final_state = false;
  std::string path;        // empty: the fastest. Otherwise "hopper", "mma", "general" or "cpu", or an error
  bool recompute = false;  // save nothing but the inputs; backward runs forward again
};

struct DeltaRuleResult {
  at::Tensor o;            // shaped like v
  at::Tensor final_state;  // fp32
  std::string path;        // the one that ran
};

DeltaRuleResult delta_rule(const DeltaRuleArguments& arguments);

/// y[t] = silu(bias + sum over j of weight[j] x[t - width + 1 + j]), within each sequence.
struct ConvArguments {
  at::Tensor x;       // [..., channels]
  at::Tensor weight;  // [channels, width] or [channels, 1, width]; width up to 8
  at::Tensor bias;    // [channels]
  at::Tensor offsets;
  at::Tensor initial_state;  // [sequences, channels, width - 1]: the rows before each sequence, oldest first
  bool silu = true;
  bool output_final_state = false;
};

struct ConvResult {
  at::Tensor y;
  at::Tensor final_state;  // of x's type
};

ConvResult causal_conv(const ConvArguments& arguments);

/// weight * x / sqrt(mean(x^2) + epsilon) * silu(z) over the last dimension, in fp32, rounded once.
/// x and z are [..., heads, dim] or [rows, dim]; weight is [dim].
at::Tensor gated_norm(const at::Tensor& x, const at::Tensor& z, const at::Tensor& weight, double epsilon);

/// Everything between a GDN layer's input and output projections: conv, l2norm, gates, delta rule, gated
/// norm.
struct MixerArguments {
  at::Tensor qkv;   // [..., 2 key_heads key_dim + value_heads value_dim], before the conv
  at::Tensor z;     // [..., value_heads, value_dim]
  at::Tensor a, b;  // [..., value_heads]: the raw decay gate, and the logit of beta
  at::Tensor conv_weight, a_log, dt_bias, norm_weight;
  std::int64_t key_heads = 0;
  at::Tensor offsets;
  double epsilon = 1e-6;
  std::string path;
};

/// Shaped like z.
at::Tensor mixer(const MixerArguments& arguments);

/// One token for each sequence, without gradients. Updates `conv_states`, [pool, channels, width - 1], and
/// the fp32 `states`, [pool, value_heads, key_dim, value_dim], in place. `slots` names each token's entry in
/// the pools, or is negative for padding; without it token i has entry i. `offsets` and `path` must be
/// absent.
at::Tensor mixer_step(const MixerArguments& arguments, const at::Tensor& conv_states,
                      const at::Tensor& states, const at::Tensor& slots = {});

/// Loads LibTorch's CUDA half if there is a driver, and says whether LibTorch now has a GPU. It is not
/// linked, because loading it is slow. LibTorch remembers its absence, so call this or `cuda_obstacle` before
/// any backward pass or CUDA query in a process that will use the GPU.
bool load_torch_cuda();

/// Why the CUDA kernels cannot run here; empty when they can.
std::string cuda_obstacle();

}  // namespace gdncheck::ops
