#pragma once

#include "kernels/delta_rule/chunked/mma_backend.cuh"
#include "kernels/delta_rule/chunked/task.cuh"

// What the warps of the backward kernel share. docs/delta-rule-kernel.md has the equations and their letters.
namespace gdncheck::kernels::cuda::chunked {

template <class Backend>
struct BackwardArguments {
  typename Backend::Rows q, k, d_o;
  HeadRows dq, dk, dv;
  Pass pass;
  GradientScratch scratch;
};

constexpr int kQueries = 0;
constexpr int kKeys = 1;

/// A tile times its unit is the true matrix.
struct Units {
  float history;     // S and Y
  float gradient;    // Z and X
  float d_o;         // includes the scale of q
  float query_pull;  // E, relative to d_o times history
  float key_pull;    // H, relative to gradient times history
};

struct BackwardSlot : Slot {
  float l2norm_factors[2][kChunk];  // of q and k
  Largest<4> largest_d_o, largest_query_pull, largest_key_pull;
  Units units;
};

template <class V>
struct BackwardBlock {
  using Backend = typename V::Backend;
  static constexpr int kStages = Backend::kBackwardStages;
  static constexpr bool kSumsFit = kStages > 1;

  struct Inputs {
    Tile q[2];
    Tile k[2];
    Tile d_o[2];
    Tile coupling;  // C, later H
  };

  struct Shared {
    Inputs inputs[kStages];
    Tile attention;       // P, later E
    Tile corrections[2];  // Y
    Tile state[2][2];     // S transposed, by value half and key half
    Tile gradient[2][2];  // Z, likewise
    Tile solution[2];     // X
    BackwardSlot slots[kStages];
    std::conditional_t<kSumsFit, ChunkSums[kStages], char> sums;
    Barrier history;         // S and Y are in, and the value head before this one has left its dq and dk
    Barrier solved;          // Z and X are in, and P and C are spent
    Barrier query_pull;      // E is in
    Barrier key_pull;        // H is in
    Barrier history_free;    // S, Y, Z and X are spent
    Barrier attention_free;  // E is spent; in a replay, P
  };

  const BackwardArguments<Backend>& arguments;
  const Pass& pass;
  Shared& shared;

  __device__ __forceinline__ BackwardSlot& slot(int n) const { return shared.slots[n % kStages]; }
  __device__ __forceinline__ Inputs& inputs(int n) const { return shared.inputs[n % kStages]; }
  __device__ __forceinline__ ChunkSums& sums(int n) const {
    if constexpr (kSumsFit) {
      return shared.sums[n % kStages];
    } else {
      return arguments.scratch.sums[blockIdx.x];
    }
  }

  /// The task's place among the value heads of its key head.
  __device__ __forceinline__ int group_size() const { return pass.in.value_heads / pass.in.key_heads; }
  __device__ __forceinline__ bool opens_group(const Task& task) const {
    return task.head == task.key_head * group_size();
  }
  __device__ __forceinline__ bool closes_group(const Task& task) const {
    return task.head + 1 == (task.key_head + 1) * group_size();
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
