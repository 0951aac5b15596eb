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

/// A tile times its unit is the true matrix. S and Y are in Slot::unit.
struct alignas(16) Units {
  float gradient;    // Z and X
  float d_o;         // includes the scale of q
  float query_pull;  // E, relative to the units of dO and Y
  float key_pull;    // H, relative to those of X and Y
};

/// The unit of dO relative to that of Z. Sums are carried in it, so a floor keeps them finite. What that
/// overstates is far below their rounding.
__device__ __forceinline__ float relative_unit(float d_o, float gradient) {
  constexpr float kFloor = 0x1p-56F;
  const float ratio = d_o * per(gradient);
  return fabsf(ratio) < kFloor ? kFloor : ratio;
}

struct BackwardSlot : Slot {
  float l2norm_factors[2][kChunk];  // of q and k
  Largest<4> largest_pulls[2];
  Units units;
  uint4* results[2];  // dq and dk
  SumPair* group_sums;
  float* d_beta;
};

template <class V>
struct BackwardBlock {
  using Backend = typename V::Backend;
  static constexpr int kStages = Backend::kBackwardStages;
  static constexpr bool kSumsFit = kStages > 1;

  struct Inputs {
    Tile qk[2][2];
    Tile d_o[2];
    Tile coupling;  // C, later H + H^T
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
    Barrier history;          // S and Y are in
    Barrier turn;             // the value head before this one has left its dq and dk
    Barrier attention_spent;  // P is spent
    Barrier solved;           // Z and X are in, and C is spent
    Barrier query_pull;       // E is in
    Barrier key_pull;         // H is in
    Barrier history_free;     // S, Y and Z are spent, and so is X but for dv
    Barrier solution_free;    // dv is stored
    Barrier attention_free;   // E is spent; in a replay, P
  };

  const BackwardArguments<Backend>& arguments;
  const Pass& pass;
  Shared& shared;
  int warp_in_group;

  __device__ __forceinline__ BackwardSlot& slot(int n) const { return shared.slots[n % kStages]; }
  __device__ __forceinline__ Inputs& inputs(int n) const { return shared.inputs[n % kStages]; }
  __device__ __forceinline__ ChunkSums& sums(int n) const {
    if constexpr (kSumsFit) {
      return shared.sums[n % kStages];
    } else {
      return arguments.scratch.sums[blockIdx.x];
    }
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
