#pragma once

#include "kernels/delta_rule/chunked/tile.cuh"

// What the warps of a block tell each other about one chunk of one head.
namespace gdncheck::kernels::cuda::chunked {

/// One compiled form of the kernels. A replay only finds the state that leaves a run of chunks.
template <class BackendType, class InputType, class OperandType, bool kIsReplay>
struct Variant {
  using Backend = BackendType;
  using Input = InputType;
  using Operand = OperandType;
  static constexpr bool kReplay = kIsReplay;
  /// fp16 is the more precise, but its range is so small that operands need units.
  static constexpr bool kScaled = std::is_same_v<Operand, __half>;
  static constexpr bool kInMixer = false;
};

/// For Pass::is_in_mixer. As branches of the plain form, its code costs that 8% in instruction fetches.
template <class V>
struct InMixer : V {
  static constexpr bool kInMixer = true;
};

constexpr int kStateThreads = 2 * kGroupThreads;

__device__ __forceinline__ void sync_score_group() { sync_threads(1, kGroupThreads); }
__device__ __forceinline__ void sync_state_groups() { sync_threads(2, kStateThreads); }
/// The two warps, one in each state warpgroup, that hold the same rows.
__device__ __forceinline__ void sync_row_partners(int warp_in_group) { sync_threads(3 + warp_in_group, 64); }

// Task n uses this buffer of kStages, in this round of its barriers.
template <int kStages>
__device__ __forceinline__ int stage_of(int n) {
  return static_cast<int>(static_cast<unsigned>(n) % kStages);
}
template <int kStages>
__device__ __forceinline__ int round_of(int n) {
  return static_cast<int>(static_cast<unsigned>(n) / kStages);
}

constexpr int kQueries = 0;
constexpr int kKeys = 1;

/// An fp32 state in GPU memory.
struct StateView {
  float* data;  // null: there is none
  int keys, values;
};

/// Fits one register.
struct Role {
  int rows : 8;
  unsigned stop : 1;             // nothing else is valid, and no task follows
  unsigned first : 1, last : 1;  // of its run
  unsigned probe : 1;            // starts from the identity and ignores the values, and so finds a transition
  unsigned opens_group : 1, closes_group : 1;  // its head is the first, or last, of its key head

  __device__ __forceinline__ int value_rows() const { return probe ? 0 : rows; }
};

/// One chunk of one head.
struct Chunk {
  int index;  // in its sequence
  int token, rows;
  int value_rows;
  int head, key_head;
  std::int64_t row;  // of its first token, in [head, token]
};

/// A run is the chunks of one segment or piece, for one head.
struct Task {
  Role role;
  uint4* saved_state;  // that enters the chunk; null if that is zero, or nothing is saved
  StateView entry;     // read by a run's first task
  StateView exit;      // written by its last
  std::int64_t row;
  int token, head;
  int run, step;  // for Plan::progress
};

/// Rows past the end of the sequence neither decay nor write.
struct Gates {
  TokenVector level;  // log2 of from_start
  TokenVector beta;
  TokenVector from_start;  // a
  TokenVector to_end;      // r
  OperandFactors minus_beta;
  OperandFactors into_state;  // forward: r; backward: -a beta
};

/// Magnitudes within the chunk, from which units are chosen.
struct alignas(16) Extremes {
  float value;  // of v, or dO
  float beta;
  float lengths[2];  // of q and k; left at 0 under l2norm

  __device__ __forceinline__ float length(int which) const {
    return lengths[which] == 0 ? 1 : lengths[which];
  }
};

/// The largest of the magnitudes that some warps offer. A barrier must come between offering and reading.
template <int kWarps>
struct alignas(16) Largest {
  float by_warp[kWarps];

  __device__ __forceinline__ void offer(float magnitude) {
    const float largest = warp_largest(magnitude);
    if (lane() == 0) by_warp[thread() / 32 % kWarps] = largest;
  }

  __device__ __forceinline__ float get() const {
    float largest = by_warp[0];
    unrolled<kWarps - 1>([&](int w) { largest = fmaxf(largest, by_warp[w + 1]); });
    return largest;
  }
};

/// The power of two in which `bound` is just under 2^kTop. NaN for a bound that is not finite.
template <int kTop = 14>
__device__ __forceinline__ float unit_for(float bound) {
  const int exponent = bits_as<int>(bound) >> 23 & 0xff;
  return exponent == 0xff ? NAN : bits_as<float>(std::max(exponent + 1 - kTop, 17) << 23);
}

/// Exact for powers of two.
__device__ __forceinline__ float per(float unit) { return bits_as<float>((254 << 23) - bits_as<int>(unit)); }

/// What both passes keep for each chunk in flight.
struct Slot {
  Gates gates;
  Extremes extremes;
  Largest<8> largest_entry;
  Task task;
  float lead;         // a sequence's first decay, which is applied to its initial state instead; else 1
  float unit;         // of S and Y
  Barrier loaded;     // the task and tiles are in
  Barrier converted;  // the tiles are operands, and the gates are in
  Barrier scored;     // so are the matrices that the state warpgroups need first
  Barrier done;       // the results are ready to be stored

  __device__ __forceinline__ void init(int done_threads) {
    loaded.init(32);
    converted.init(kGroupThreads);
    scored.init(kGroupThreads);
    done.init(done_threads);
  }

  /// Over the whole chunk.
  __device__ __forceinline__ float decay() const { return gates.from_start[kChunk - 1]; }
};

/// Where a chunk's rows are in Saved.
struct SavedRows {
  const Saved& saved;
  std::int64_t row;

  __device__ __forceinline__ float& unit() const { return saved.units[row]; }
  __device__ __forceinline__ std::uint16_t* coupling() const { return saved.couplings + row * kChunk; }
  __device__ __forceinline__ std::uint16_t* corrections(int half, int rows) const {
    return saved.corrections + row * kHeadSize + half * rows * kChunk;
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
