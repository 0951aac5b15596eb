#pragma once

#include "kernels/delta_rule/chunked/output_norm.cuh"
#include "kernels/delta_rule/chunked/task.cuh"

// What the warps of the forward kernel share. docs/delta-rule-kernel.md has the equations and their letters.
namespace gdncheck::kernels::cuda::chunked {

template <class Backend>
struct ForwardArguments {
  typename Backend::Rows q, k, v, o;
  HeadRows z;
  Pass pass;
};

template <class V>
struct ForwardBlock {
  using Form = V;
  using Backend = typename V::Backend;
  using Arguments = ForwardArguments<Backend>;
  static constexpr Direction kDirection = Direction::forward;
  static constexpr int kStages = Backend::kForwardStages;

  struct InputTiles {
    Tile qk[2][2];
    Tile v[2];  // later Y
  };

  struct ScoreTiles {
    Tile coupling;   // C
    Tile attention;  // P
  };

  struct Shared {
    InputTiles inputs[kStages];
    ScoreTiles scores[2];
    Tile state[2][2];  // on its way to Saved, or else O of two chunks; in the mixer, O and z
    Slot slots[kStages];
    Barrier q_free;
    Barrier scores_free[2];
    Barrier output_free;
    OutputPlace places[8];  // for the mixer's norm, which outlasts a task's slot
  };

  const Arguments& arguments;
  const Pass& pass;
  Shared& shared;
  int warp_in_group;

  __device__ __forceinline__ void init_barriers() const {
    for (Slot& slot : shared.slots) slot.init(kStateThreads);
    shared.q_free.init(kStateThreads);
    for (Barrier& barrier : shared.scores_free) barrier.init(32);
    if (V::kInMixer) shared.output_free.init(kGroupThreads - 32);
  }

  __device__ __forceinline__ Slot& slot(int n) const { return shared.slots[stage_of<kStages>(n)]; }
  __device__ __forceinline__ InputTiles& inputs(int n) const { return shared.inputs[stage_of<kStages>(n)]; }
  __device__ __forceinline__ ScoreTiles& scores(int n) const { return shared.scores[stage_of<2>(n)]; }
  __device__ __forceinline__ bool saving() const {
    return !V::kReplay && !V::kInMixer && pass.saved.units != nullptr;
  }
  __device__ __forceinline__ OutputPlace& place(int n) const { return shared.places[stage_of<8>(n)]; }
  /// In the place of q, the next load must wait until it is stored.
  __device__ __forceinline__ auto& output(int n) const {
    return saving() ? inputs(n).qk[kQueries] : shared.state[V::kInMixer ? 0 : stage_of<2>(n)];
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
