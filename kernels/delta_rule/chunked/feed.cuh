#pragma once

#include "kernels/delta_rule/chunked/task.cuh"
#include "kernels/delta_rule/gates.hpp"

// The warp that draws runs from the plan and turns them into tasks, ahead of the warps that compute.
namespace gdncheck::kernels::cuda::chunked {

struct Run {
  const Segment* segment;  // null: the plan is used up
  int head;
  int begin, end;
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
  const int head = ticket % key_heads * (heads / key_heads) + row / batch;
  const Segment* segment = pass.plan.segments + index;
  return {segment, head, segment->begin, segment->end, index * heads + head, false};
}

__device__ __forceinline__ Run draw_replay(const Pass& pass) {
  const int long_replays = pass.plan.counts->long_replays;
  const int short_replays = pass.plan.counts->short_replays;
  const int ticket = draw_ticket(&pass.plan.counts->next_replay);
  if (ticket >= long_replays + short_replays) return {};
  const int last = pass.plan.most_replays(pass.in.value_heads) - 1;
  const Replay replay = pass.plan.replays[ticket < long_replays ? ticket : last - (ticket - long_replays)];
  return {pass.plan.cuts + replay.cut, replay.head, replay.begin, replay.end, replay.slot,
          replay.finds_transition};
}

__device__ __forceinline__ StateView callers_state(const Pass& pass, const float* states, const Run& run) {
  if (states == nullptr) return {};
  const auto keys = static_cast<std::int16_t>(pass.in.key_dim);
  const auto values = static_cast<std::int16_t>(pass.in.value_dim);
  const std::int64_t index = std::int64_t{run.segment->sequence} * pass.in.value_heads + run.head;
  return {const_cast<float*>(states) + index * keys * values, keys, values, values, 1};
}

template <bool kReplay>
__device__ __forceinline__ StateView entry_of(const Pass& pass, const Run& run) {
  Segment part = *run.segment;
  part.begin = run.begin;
  part.end = run.end;
  if (pass.opens(part)) return callers_state(pass, pass.entry, run);
  if (kReplay) return {};
  const std::int64_t before = pass.piece_offset(part.cut - pass.onward(), run.head, kMostPieces - 1);
  return {pass.plan.residues + before, kHeadSize, kHeadSize, kHeadSize, 1};
}

template <bool kReplay>
__device__ __forceinline__ StateView exit_of(const Pass& pass, const Run& run) {
  if (!kReplay) return pass.closes(*run.segment) ? callers_state(pass, pass.exit, run) : StateView{};
  const std::int64_t piece = pass.piece_offset(run.segment->cut, run.head, run.index);
  if (run.probe) return {pass.plan.transitions + piece, kHeadSize, kHeadSize, 1, kHeadSize};
  return {pass.plan.residues + piece, kHeadSize, kHeadSize, kHeadSize, 1};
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

__device__ __forceinline__ void write_gates(Gates& gates, const LaneGates& own, bool opens_sequence,
                                            bool forward) {
  // Low enough that exp2 gives exactly 0, yet finite, so that levels can be subtracted.
  constexpr float kLowestStep = -160;
  float steps[2];
  unrolled<2>([&](int i) {
    const float step = own.log_decay[i] * 1.44269504F;
    steps[i] = step < kLowestStep ? kLowestStep : step;
  });
  if (lane() == 0) {
    gates.lead = opens_sequence ? fast_exp2(steps[0]) : 1;
    if (opens_sequence) steps[0] = 0;
  }
  const float before = sum_of_lanes_below(steps[0] + steps[1]);
  const float after = sum_of_lanes_above(steps[0] + steps[1]);
  unrolled<2>([&](int i) {
    const int row = 2 * lane() + i;
    const float level = i == 0 ? before + steps[0] : before + (steps[0] + steps[1]);
    const float from_start = fast_exp2(level);
    const float to_end = fast_exp2(i == 0 ? after + steps[1] : after);
    gates.level[row] = level;
    gates.beta[row] = own.beta[i];
    gates.from_start[row] = from_start;
    gates.to_end[row] = to_end;
    gates.update[row] = own.beta[i] * (forward ? to_end : -from_start);
  });
}

/// Fills `slots` in turn. `load_tiles(stage, task)` starts the copies that a task needs.
template <class V, class SlotType, int kStages, class LoadTiles>
__device__ __forceinline__ void feed(const Pass& pass, SlotType (&slots)[kStages], LoadTiles load_tiles) {
  const auto claim = [&](int n) -> Slot& {
    slots[n % kStages].empty.wait(n / kStages - 1);
    return slots[n % kStages];
  };
  int n = 0;
  for (Run run; (run = V::kReplay ? draw_replay(pass) : draw_segment(pass)).segment != nullptr;) {
    for (int step = 0; step < run.end - run.begin; ++step, ++n) {
      const int chunk = pass.forward() ? run.begin + step : run.end - 1 - step;
      const int token = run.segment->first_token + chunk * kChunk;
      const int rows = std::min(int{kChunk}, run.segment->length - chunk * kChunk);
      const LaneGates gates = read_gates(pass.in, token, rows, run.head);

      Slot& slot = claim(n);
      if (lane() == 0) {
        Task& task = slot.task;
        const bool has_state = rows > 0 && (chunk > 0 || pass.in.initial_state != nullptr);
        task.token = token;
        task.rows = rows;
        task.head = run.head;
        task.key_head = run.head / (pass.in.value_heads / pass.in.key_heads);
        task.slot = has_state
                        ? static_cast<int>(state_slot(pass.in.packing, run.segment->sequence, chunk, token))
                        : -1;
        task.run = run.index;
        task.step = step;
        task.stop = false;
        task.first = step == 0;
        task.last = step == run.end - run.begin - 1;
        task.probe = run.probe;
        if (task.first) task.entry = entry_of<V::kReplay>(pass, run);
        if (task.last) task.exit = exit_of<V::kReplay>(pass, run);
      }
      __syncwarp();
      load_tiles(n % kStages, slot.task);
      write_gates(slot.gates, gates, chunk == 0, pass.forward());
      V::Backend::finish_loads(slot.loaded);
    }
  }
  Slot& slot = claim(n);
  if (lane() == 0) slot.task.stop = true;
  slot.loaded.arrive();
}

}  // namespace gdncheck::kernels::cuda::chunked
