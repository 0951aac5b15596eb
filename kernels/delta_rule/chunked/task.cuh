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
};

/// A block's warpgroups: 0 and 1 each carry half of the state's value columns.
constexpr int kScoreGroup = 2;
constexpr int kCopyGroup = 3;
constexpr int kBlockThreads = 4 * kGroupThreads;
constexpr int kStateThreads = 2 * kGroupThreads;

__device__ __forceinline__ void sync_warpgroup(int group) { sync_threads(1 + group, kGroupThreads); }
__device__ __forceinline__ void sync_state_groups() { sync_threads(4, kStateThreads); }
/// The two warps, one in each state warpgroup, that hold the same rows.
__device__ __forceinline__ void sync_row_partners() { sync_threads(5 + warp(), 64); }

/// An fp32 state in GPU memory.
struct StateView {
  float* data;  // null: there is none
  std::int16_t keys, values;
  std::int16_t key_stride, value_stride;
};

/// A run is the chunks of one segment or piece, for one head.
struct Task {
  StateView entry;  // read by a run's first task
  StateView exit;   // written by its last
  int token, rows;
  int head, key_head;
  int slot;       // of the saved state that enters the chunk; -1 if that is zero
  int run, step;  // for Plan::progress
  bool stop;      // nothing else is valid, and no task follows
  bool first, last;
  bool probe;  // starts from the identity and ignores the values, and so finds a transition

  __device__ __forceinline__ int value_rows() const { return probe ? 0 : rows; }
};

/// Rows past the end of the sequence neither decay nor write.
struct alignas(16) Gates {
  float level[kChunk];  // log2 of from_start
  float beta[kChunk];
  float from_start[kChunk];  // a
  float to_end[kChunk];      // r
  float update[kChunk];      // the weight of a row in the state's update: beta r forward, -beta a backward
  float lead;  // a sequence's first decay, which is applied to its initial state instead; else 1

  __device__ __forceinline__ float whole() const { return from_start[kChunk - 1]; }
};

/// The largest of the magnitudes that some warps offer. A barrier must come between offering and reading.
template <int kWarps>
struct alignas(16) Largest {
  float by_warp[kWarps];

  __device__ __forceinline__ void offer(float magnitude) {
    const unsigned bits = __reduce_max_sync(kAllLanes, bits_as<unsigned>(magnitude));
    if (lane() == 0) by_warp[threadIdx.x / 32 % kWarps] = bits_as<float>(bits);
  }

  __device__ __forceinline__ float get() const {
    float largest = by_warp[0];
    unrolled<kWarps - 1>([&](int w) { largest = fmaxf(largest, by_warp[w + 1]); });
    return largest;
  }
};

/// Bounds from which the state's unit is chosen.
struct Extremes {
  Largest<4> step;   // how much one token can add to the length of a state column
  Largest<4> reach;  // how far an operand can exceed that length
  Largest<8> entry;  // element of the state that enters a run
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
  Task task;
  Barrier loaded;    // the task, gates and tiles are in
  Barrier prepared;  // the score warpgroup has made its operands
  Barrier done;      // the results are ready to be stored
  Barrier empty;     // all of it may be overwritten

  __device__ __forceinline__ void init(int done_threads, int empty_threads) {
    loaded.init(32);
    prepared.init(kGroupThreads);
    done.init(done_threads);
    empty.init(empty_threads);
  }
};

/// Where a task's rows are in Saved.
struct SavedChunk {
  const Pass& pass;
  const Task& task;

  __device__ __forceinline__ std::int64_t row() const {
    return task.head * pass.in.packing.tokens + task.token;
  }
  __device__ __forceinline__ float& unit() const { return pass.saved.units[row()]; }
  __device__ __forceinline__ std::uint16_t* coupling() const { return pass.saved.couplings + row() * kChunk; }
  __device__ __forceinline__ std::uint16_t* corrections(int half) const {
    return pass.saved.corrections + (row() + (task.head + half) * pass.in.packing.tokens) * kChunk;
  }
  __device__ __forceinline__ std::uint16_t* state() const {
    return pass.saved.states + (std::int64_t{task.slot} * pass.in.value_heads + task.head) * kStateElements;
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
