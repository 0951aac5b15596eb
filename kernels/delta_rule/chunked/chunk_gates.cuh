#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// A chunk's gates, by one warp. Each lane looks after two tokens. Starting to read them does not wait for
// memory.
namespace gdncheck::kernels::cuda::chunked {

__device__ __forceinline__ float log2_step(float log_decay) {
  // Low enough that exp2 gives exactly 0, yet finite, so that levels can be subtracted.
  constexpr float kLowest = -160;
  const float step = log_decay * 1.44269504F;
  return step < kLowest ? kLowest : step;
}

__device__ __forceinline__ bool lane_has(int token, int rows) { return 2 * lane() + token < rows; }

/// The caller's gates, which forward saves.
class GivenGates {
 public:
  __device__ __forceinline__ GivenGates(const Pass& pass, const Chunk& chunk) {
    if (chunk.rows == 0) return;
    read(g_, pass.in.g, pass.in.g_dtype, chunk);
    read(beta_, pass.in.beta, pass.in.beta_dtype, chunk);
  }

  __device__ __forceinline__ void get(TokenGates (&own)[2], const Pass& pass, const Chunk& chunk,
                                      bool saving) const {
    const DeltaRuleInputs& in = pass.in;
    std::uint32_t g = g_[0];
    std::uint32_t beta = beta_[0];
    own[1] = {};
    // A loop, to keep the code small.
#pragma unroll 1
    for (int i = 0; i < 2; ++i, g = g_[1], beta = beta_[1]) {
      const TokenGates gates{log2_step(log_decay_from(in, decoded(g, in.g_dtype), chunk.head)),
                             beta_from(in, decoded(beta, in.beta_dtype))};
      own[0] = own[1];
      own[1] = lane_has(i, chunk.rows) ? gates : TokenGates{};
      if (saving && lane_has(i, chunk.rows)) pass.saved.gates[chunk.row + 2 * lane() + i] = gates;
    }
  }

 private:
  static __device__ __forceinline__ void read(std::uint32_t (&bits)[2], InputRows rows, DType dtype,
                                              const Chunk& chunk) {
    // Lanes past the end read the last row, which takes less code than skipping it.
    const auto read_as = [&](const auto* elements) {
      unrolled<2>([&](int i) {
        bits[i] =
            elements[(chunk.token + std::min(2 * lane() + i, chunk.rows - 1)) * rows.stride + chunk.head];
      });
    };
    if (dtype == DType::f32) {
      read_as(static_cast<const std::uint32_t*>(rows.data));
    } else {
      read_as(static_cast<const std::uint16_t*>(rows.data));
    }
  }

  static __device__ __forceinline__ float decoded(std::uint32_t bits, DType dtype) {
    if (dtype == DType::f32) return bits_as<float>(bits);
    return dtype == DType::f16 ? unpack<__half>(bits).x : unpack<__nv_bfloat16>(bits).x;
  }

  std::uint32_t g_[2] = {};
  std::uint32_t beta_[2] = {};
};

class SavedGates {
 public:
  __device__ __forceinline__ SavedGates(const Pass& pass, const Chunk& chunk) {
    const TokenGates* first = pass.saved.gates + chunk.row + 2 * lane();
    unrolled<2>([&](int i) { own_[i] = lane_has(i, chunk.rows) ? first[i] : TokenGates{}; });
  }

  __device__ __forceinline__ void get(TokenGates (&own)[2], const Pass& /*pass*/, const Chunk& /*chunk*/,
                                      bool /*saving*/) const {
    unrolled<2>([&](int i) { own[i] = own_[i]; });
  }

 private:
  TokenGates own_[2];
};

template <Direction kDirection>
__device__ __forceinline__ void write_gates(Slot& slot, const TokenGates (&own)[2], bool opens_sequence) {
  float2 steps{own[0].step, own[1].step};
  const float2 beta{own[0].beta, own[1].beta};
  const float largest_beta = warp_largest(fmaxf(fabsf(beta.x), fabsf(beta.y)));
  if (lane() == 0) {
    slot.extremes.beta = largest_beta;
    slot.lead = opens_sequence ? fast_exp2(steps.x) : 1;
    if (opens_sequence) steps.x = 0;
  }
  const float both = steps.x + steps.y;
  const auto [before, after] = sum_other_lanes(both);
  const float2 level{before + steps.x, before + both};
  const float2 from_start{fast_exp2(level.x), fast_exp2(level.y)};
  const float2 to_end{fast_exp2(after + steps.y), fast_exp2(after)};
  Gates& gates = slot.gates;
  gates.level.set(level);
  gates.beta.set(beta);
  gates.from_start.set(from_start);
  gates.to_end.set(to_end);
  gates.minus_beta.set(beta * -1.0F);
  gates.into_state.set(kDirection == Direction::forward ? to_end : beta * from_start * -1.0F);
}

}  // namespace gdncheck::kernels::cuda::chunked
