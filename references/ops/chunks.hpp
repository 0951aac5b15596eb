#pragma once

#include "references/precision.hpp"
#include "references/tensors.hpp"

namespace gdncheck::references {

/// The delta rule's tensors for a batch of chunks, [batch, chunk length, width]. The batch runs over steps,
/// then sequences, then value heads. Padding rows are zero.
struct ChunkTensors {
  at::Tensor q, k, v;
  at::Tensor g, beta;  // of width 1
};

struct ChunkGradients {
  ChunkTensors d;
  at::Tensor g_terms_squared;  // the sum of squares of what the usual formula for dg adds up
};

/// The chunked form of the delta rule. With S the state that enters a chunk, c the running sum of g in it,
/// D_ij = exp(c_i - c_j) for i >= j, a = exp(c) and r = exp(c_last - c):
///
///     T = (I + strictly_lower(beta K K^T * D))^-1      U  = T beta (V - a K S)
///     O = scale (a Q S + (Q K^T * D) U)                S' = a_last S + (r K)^T U
///
/// Only the products with S are sequential; all else is done for the whole batch at once.
class Chunks {
 public:
  /// `steps` gives the batch entries in each step.
  Chunks(ChunkTensors inputs, std::vector<std::int64_t> steps, double scale, const Precision& precision);

  /// Takes `state` through the steps in place. It is undefined if a lone step starts from zero and its end
  /// state is not wanted. Call this first.
  void advance(const at::Tensor& state);

  [[nodiscard]] at::Tensor outputs() const;

  /// Takes `d_state` back through the steps in place. It is defined if `state` was.
  [[nodiscard]] ChunkGradients backward(const at::Tensor& d_o, const at::Tensor& d_state) const;

 private:
  [[nodiscard]] at::Tensor retreat(const at::Tensor& d_o, const at::Tensor& d_u,
                                   const at::Tensor& d_state) const;
  [[nodiscard]] at::Tensor scores() const { return in_.q.bmm(in_.k.mT()).mul_(scale_); }

  ChunkTensors in_;
  std::vector<std::int64_t> steps_;
  double scale_;
  Precision precision_;

  at::Tensor from_start_, to_end_, across_, decay_;  // a, r, a_last, D
  at::Tensor gram_, inverse_;                        // K K^T, T
  at::Tensor updates_;                               // U
  at::Tensor erasers_, decayed_keys_;                // T beta a K, r K
  at::Tensor states_;                                // S of every chunk; undefined without a state
};

}  // namespace gdncheck::references
