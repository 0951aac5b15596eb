#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// The warp that draws runs from the plan and turns them into tasks, ahead of the warps that compute.
namespace gdncheck::kernels::cuda::chunked {

/// Its chunks are [begin, end); none once the plan is used up.
struct Run : Segment {
  int head, key_head;
  int index;  // of a replay, its slot; otherwise in Plan::progress
  bool probe;
};

__device__ __forceinline__ int draw_ticket(int* counter) {
  return __shfl_sync(kAllLanes, lane() == 0 ? atomicAdd(counter, 1) : 0, 0);
}

/// The value heads of one key head add up dq and dk in turn, each waiting for the one before, so that one
/// gets the earlier ticket. Short segments go in batches, so that it has usually finished.
__device__ __forceinline__ Run draw_segment(const Pass& pass) {
  constexpr int kBatchRuns = 256;
  const PlanCounts& counts = *pass.plan.counts;
  const int segments = counts.segments;
  const int long_segments = counts.long_segments;
  const int heads = pass.in.value_heads;
  const int key_heads = pass.in.key_heads;
  const int ticket = draw_ticket(&pass.plan.counts->next_run);
  int first = ticket / heads;
  if (first >= segments) return {};
  int batch = 1;
  if (first >= long_segments) {
    batch = (kBatchRuns + key_heads - 1) / key_heads;
    first -= (first - long_segments) % batch;
    batch = std::min(batch, segments - first);
  }
  const int row = (ticket - first * heads) / key_heads;
  const int index = first + row % batch;
  const int key_head = ticket % key_heads;
  const int head = key_head * (heads / key_heads) + row / batch;
  return {pass.plan.segments[index], head, key_head, index * heads + head, false};
}

__device__ __forceinline__ Run draw_replay(const Pass& pass) {
  const int long_replays = pass.plan.counts->long_replays;
  const int short_replays = pass.plan.counts->short_replays;
  const int ticket = draw_ticket(&pass.plan.counts->next_replay);
  if (ticket >= long_replays + short_replays) return {};
  const int last = pass.plan.most_replays(pass.in.value_heads) - 1;
  const Replay replay = pass.plan.replays[ticket < long_replays ? ticket : last - (ticket - long_replays)];
  Run run{pass.plan.cuts[replay.cut], replay.head, replay.head / (pass.in.value_heads / pass.in.key_heads),
          replay.slot, replay.finds_transition};
  run.begin = replay.begin;
  run.end = replay.end;
  return run;
}

__device__ __forceinline__ StateView callers_state(const Pass& pass, const float* states, const Run& run) {
  if (states == nullptr) return {};
  const int keys = pass.in.key_dim;
  const int values = pass.in.value_dim;
  const std::int64_t index = std::int64_t{run.sequence} * pass.in.value_heads + run.head;
  return {const_cast<float*>(states) + index * keys * values, keys, values};
}

template <bool kReplay>
__device__ __forceinline__ StateView entry_of(const Pass& pass, const Run& run) {
  if (pass.opens(run)) return callers_state(pass, pass.entry, run);
  if (kReplay) return {};
  const std::int64_t before = pass.piece_offset(run.cut - pass.onward(), run.head, kMostPieces - 1);
  return {pass.plan.residues + before, kHeadSize, kHeadSize};
}

template <bool kReplay>
__device__ __forceinline__ StateView exit_of(const Pass& pass, const Run& run) {
  if (!kReplay) return pass.closes(run) ? callers_state(pass, pass.exit, run) : StateView{};
  const std::int64_t piece = pass.piece_offset(run.cut, run.head, run.index);
  return {(run.probe ? pass.plan.transitions : pass.plan.residues) + piece, kHeadSize, kHeadSize};
}

__device__ __forceinline__ float log2_step(float log_decay) {
  // Low enough that exp2 gives exactly 0, yet finite, so that levels can be subtracted.
  constexpr float kLowest = -160;
  const float step = log_decay * 1.44269504F;
  return step < kLowest ? kLowest : step;
}

/// The gates of the two tokens that a lane looks after.
struct LaneGates {
  float log_decay[2];
  float beta[2];
};

__device__ __forceinline__ LaneGates read_gates(const DeltaRuleInputs& in, int token, int rows, int head) {
  LaneGates own{};
  unrolled<2>([&](int i) {
    if (2 * lane() + i >= rows) return;
    own.log_decay[i] = log_decay_at(in, token + 2 * lane() + i, head);
    own.beta[i] = beta_at(in, token + 2 * lane() + i, head);
  });
  return own;
}

__device__ __forceinline__ void write_gates(Slot& slot, const LaneGates& own, bool opens_sequence) {
  float steps[2] = {log2_step(own.log_decay[0]), log2_step(own.log_decay[1])};
  const Extremes extremes{0, warp_largest(fmaxf(fabsf(own.beta[0]), fabsf(own.beta[1]))), {0, 0}};
  if (lane() == 0) {
    slot.extremes = extremes;
    slot.lead = opens_sequence ? fast_exp2(steps[0]) : 1;
    if (opens_sequence) steps[0] = 0;
  }
  const float before = sum_of_lanes_below(steps[0] + steps[1]);
  const float after = sum_of_lanes_above(steps[0] + steps[1]);
  Gates& gates = slot.gates;
  unrolled<2>([&](int i) {
    const int row = 2 * lane() + i;
    const float level = i == 0 ? before + steps[0] : before + (steps[0] + steps[1]);
    const float from_start = fast_exp2(level);
    const float to_end = fast_exp2(i == 0 ? after + steps[1] : after);
    gates.level[row] = level;
    gates.beta[row] = own.beta[i];
    gates.from_start[row] = from_start;
    gates.to_end[row] = to_end;
    gates.erased[row] = -own.beta[i] * from_start;
  });
}

/// One chunk of a run.
struct Chunk {
  int sequence;
  int index;  // in its sequence
  int token, rows;
  int head, key_head;
  int value_rows;
};

__device__ __forceinline__ Chunk chunk_of(const Pass& pass, const Run& run, int step) {
  const int index = pass.forward() ? run.begin + step : run.end - 1 - step;
  const int rows = std::min(int{kChunk}, run.length - index * kChunk);
  return {run.sequence,        index, run.first_token + index * kChunk, rows, run.head, run.key_head,
          run.probe ? 0 : rows};
}

template <bool kReplay>
__device__ __forceinline__ void write_task(Task& task, const Pass& pass, const Run& run, int step,
                                           const Chunk& chunk) {
  const DeltaRuleInputs& in = pass.in;
  const Role role{.rows = chunk.rows,
                  .first = step == 0,
                  .last = step == run.end - run.begin - 1,
                  .probe = run.probe,
                  .opens_group = run.head * in.key_heads == run.key_head * in.value_heads,
                  .closes_group = (run.head + 1) * in.key_heads == (run.key_head + 1) * in.value_heads};
  task.role = role;
  task.token = chunk.token;
  task.head = run.head;
  task.run = run.index;
  task.step = step;
  task.saved_state = nullptr;
  if (!kReplay && pass.saved.states != nullptr && chunk.rows > 0 &&
      (chunk.index > 0 || in.initial_state != nullptr)) {
    const std::int64_t slot = state_slot(in.packing, run.sequence, chunk.index, chunk.token);
    task.saved_state =
        reinterpret_cast<uint4*>(pass.saved.states + (slot * in.value_heads + run.head) * kStateElements);
  }
  if (role.first) task.entry = entry_of<kReplay>(pass, run);
  if (role.last) task.exit = exit_of<kReplay>(pass, run);
}

/// Fills `slots` in turn. For task n, `kernel` has prefetch(chunk), then load(n, chunk), then retire(n).
template <class V, class SlotType, int kStages, class Kernel>
__device__ __forceinline__ void feed(const Pass& pass, SlotType (&slots)[kStages], Kernel& kernel) {
  Run run{};
  int step = 0;
  int tasks = -1;  // known once the plan is used up
  for (int n = 0; tasks < 0 || n < tasks + kStages; ++n, ++step) {
    if (tasks < 0 && step == run.end - run.begin) {
      run = V::kReplay ? draw_replay(pass) : draw_segment(pass);
      step = 0;
      if (run.end == run.begin) tasks = n;
    }
    const Chunk chunk = chunk_of(pass, run, step);
    LaneGates gates{};
    if (tasks < 0) {
      if (n >= kStages) kernel.prefetch(chunk);
      gates = read_gates(pass.in, chunk.token, chunk.rows, run.head);
    }

    Slot& slot = slots[n % kStages];
    if (n >= kStages) {
      slot.done.wait(n / kStages - 1);
      kernel.retire(n - kStages);
      __syncwarp();
    }
    if (tasks < 0) {
      kernel.load(n, chunk);
      if (lane() == 0) write_task<V::kReplay>(slot.task, pass, run, step, chunk);
      write_gates(slot, gates, chunk.index == 0);
      V::Backend::finish_loads(slot.loaded);
    } else if (n == tasks) {
      if (lane() == 0) slot.task.role = {.stop = true};
      slot.loaded.arrive();
    }
  }
}

}  // namespace gdncheck::kernels::cuda::chunked
