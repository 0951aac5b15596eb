#pragma once

#include "kernels/delta_rule/chunked/chunk_gates.cuh"
#include "kernels/delta_rule/chunked/sequences.cuh"

// The warp that draws runs from the plan and turns them into tasks, ahead of the warps that compute.
namespace gdncheck::kernels::cuda::chunked {

/// Its chunks are [begin, end); none once the plan is used up.
struct Run : Segment {
  int head, key_head;
  int index;  // of a replay, its slot; otherwise in Plan::progress
  bool probe;
  bool opens_group, closes_group;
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
  const int group = heads / key_heads;
  const int member = row / batch;
  const int head = key_head * group + member;
  return {pass.plan.segments[index], head, key_head, index * heads + head, false, member == 0,
          member == group - 1};
}

/// The block's only run, where there is no plan.
__device__ __forceinline__ Run direct_run(const Pass& pass) {
  const int sequence = static_cast<int>(blockIdx.x) / pass.in.value_heads;
  const int head = static_cast<int>(blockIdx.x) % pass.in.value_heads;
  if (sequence >= pass.in.packing.sequences) return {};
  const Segment whole = whole_sequence(pass, sequence);
  if (direct_coverage(pass.in.packing).malformed != 0) return {};
  return {whole, head, head / (pass.in.value_heads / pass.in.key_heads)};
}

__device__ __forceinline__ Run draw_replay(const Pass& pass) {
  const int long_replays = pass.plan.counts->long_replays;
  const int short_replays = pass.plan.counts->short_replays;
  const int ticket = draw_ticket(&pass.plan.counts->next_replay);
  if (ticket >= long_replays + short_replays) return {};
  const int last = pass.plan.most_replays(pass.in.value_heads) - 1;
  const Replay replay = pass.plan.replays[ticket < long_replays ? ticket : last - (ticket - long_replays)];
  Run run{pass.plan.cuts[replay.cut],
          replay.head,
          replay.head / (pass.in.value_heads / pass.in.key_heads),
          replay.slot,
          replay.finds_transition,
          false,
          false};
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
  const std::int64_t before = pass.piece_offset(run.cut - pass.onward(), run.head, pass.plan.most_pieces - 1);
  return {pass.plan.residues + before, kHeadSize, kHeadSize};
}

template <bool kReplay>
__device__ __forceinline__ StateView exit_of(const Pass& pass, const Run& run) {
  if (!kReplay) return pass.closes(run) ? callers_state(pass, pass.exit, run) : StateView{};
  const std::int64_t piece = pass.piece_offset(run.cut, run.head, run.index);
  return {(run.probe ? pass.plan.transitions : pass.plan.residues) + piece, kHeadSize, kHeadSize};
}

template <Direction kDirection>
__device__ __forceinline__ Chunk chunk_of(const Pass& pass, const Run& run, int step) {
  const int index = kDirection == Direction::forward ? run.begin + step : run.end - 1 - step;
  const int token = run.first_token + index * kChunk;
  const int rows = std::min(int{kChunk}, run.length - index * kChunk);
  const std::int64_t row = std::int64_t{run.head} * static_cast<int>(pass.in.packing.tokens) + token;
  return {index, token, rows, run.probe ? 0 : rows, run.head, run.key_head, row};
}

template <bool kReplay>
__device__ __forceinline__ void write_task(Task& task, const Pass& pass, const Run& run, int step,
                                           const Chunk& chunk) {
  const DeltaRuleInputs& in = pass.in;
  const Role role{.rows = chunk.rows,
                  .first = step == 0,
                  .last = step == run.end - run.begin - 1,
                  .probe = run.probe,
                  .opens_group = run.opens_group,
                  .closes_group = run.closes_group};
  task.role = role;
  task.token = chunk.token;
  task.head = run.head;
  task.row = chunk.row;
  task.run = run.index;
  task.step = step;
  task.saved_state = nullptr;
  if (!kReplay && pass.saved.states != nullptr && chunk.rows > 0 &&
      (chunk.index > 0 || in.initial_state != nullptr)) {
    const int slot = state_slot(in.packing, run.sequence, chunk.index, chunk.token);
    task.saved_state = reinterpret_cast<uint4*>(
        pass.saved.states + (std::int64_t{slot} * in.value_heads + run.head) * kStateElements);
  }
  if (role.first) task.entry = entry_of<kReplay>(pass, run);
  if (role.last) task.exit = exit_of<kReplay>(pass, run);
}

/// Fills a kernel's slots in turn. For task n, it calls the kernel's load(n, chunk) and
/// describe(n, chunk), and admit(n) when it is the oldest. Once the task is done, release(n) comes before the
/// next load, and retire(n) after it.
template <class Kernel>
class Feed {
  using V = typename Kernel::Form;
  static constexpr int kStages = Kernel::kStages;
  static constexpr Direction kDirection = Kernel::kDirection;
  using GateReader = std::conditional_t<kDirection == Direction::forward, GivenGates, SavedGates>;

 public:
  __device__ __forceinline__ void start(const Pass& pass) {
    if (is_direct(pass)) run_ = direct_run(pass);
  }

  /// Returns whether a step must follow.
  __device__ __forceinline__ bool step(const Kernel& kernel, int n) {
    const Pass& pass = kernel.pass;
    if (tasks_ < 0 && step_ == run_.end - run_.begin) {
      run_ = V::kReplay ? draw_replay(pass) : is_direct(pass) ? Run{} : draw_segment(pass);
      step_ = 0;
      if (run_.end == run_.begin) tasks_ = n;
    }
    const bool more = tasks_ < 0;
    const Chunk chunk = more ? chunk_of<kDirection>(pass, run_, step_) : Chunk{};
    const GateReader gates(pass, chunk);

    Slot& slot = kernel.slot(n);
    if (n >= kStages) {
      slot.done.wait(round_of<kStages>(n) - 1);
      kernel.release(n - kStages);
    }
    if (more) kernel.load(n, chunk);
    const int oldest = n + 1 - kStages;
    const bool goes_on = more || oldest < tasks_;
    if (kStages > 1 && goes_on && oldest >= 0) kernel.admit(oldest);
    if (n >= kStages) kernel.retire(n - kStages);
    __syncwarp();
    if (more) {
      if (lane() == 0) {
        write_task<V::kReplay>(slot.task, pass, run_, step_, chunk);
        kernel.describe(n, chunk);
        slot.extremes = {};
      }
      V::Backend::finish_loads(slot.loaded);
      TokenGates own[2];
      gates.get(own, pass, chunk, !V::kReplay && pass.saved.gates != nullptr);
      write_gates<kDirection>(slot, own, chunk.index == 0);
      slot.converted.arrive();
    } else if (n == tasks_) {
      if (lane() == 0) slot.task.role = {.stop = true};
      slot.loaded.arrive();
      slot.converted.arrive();
    }
    ++step_;
    __syncwarp();
    if (kStages == 1 && goes_on) kernel.admit(oldest);
    return goes_on;
  }

 private:
  static __device__ __forceinline__ bool is_direct(const Pass& pass) {
    return kDirection == Direction::forward && !V::kReplay && pass.plan.is_direct;
  }

  Run run_{};
  int step_ = 0;
  int tasks_ = -1;  // known once the plan is used up
};

}  // namespace gdncheck::kernels::cuda::chunked
