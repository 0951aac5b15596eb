#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"
#include "kernels/delta_rule/chunked/convert.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/uncovered.cuh"

// The backward kernel's input warpgroup. Between loading and converting, it also writes dg and dv.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
struct BackwardInputs : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using Context::arguments, Context::pass, Context::shared, Context::kStages;

  bool state_is_zero = false;

  __device__ __forceinline__ void load(int n, const Chunk& chunk) const {
    auto& inputs = this->inputs(n);
    Barrier& loaded = this->slot(n).loaded;
    Backend::load_rows(inputs.qk[kQueries], arguments.q, chunk.token, chunk.key_head, chunk.rows, loaded,
                       Sharing::by_group);
    Backend::load_rows(inputs.qk[kKeys], arguments.k, chunk.token, chunk.key_head, chunk.rows, loaded,
                       Sharing::by_group);
    Backend::load_rows(inputs.d_o, arguments.d_o, chunk.token, chunk.head, chunk.value_rows, loaded,
                       Sharing::none);
    load_saved(inputs.coupling, SavedRows{pass.saved, chunk.row}.coupling(), chunk.rows, loaded);
  }

  __device__ __forceinline__ void describe(int n, const Chunk& chunk) const {
    if (V::kReplay) return;
    BackwardSlot& slot = this->slot(n);
    slot.results[kQueries] = arguments.dq.cell(chunk.token, chunk.key_head, 0);
    slot.results[kKeys] = arguments.dk.cell(chunk.token, chunk.key_head, 0);
    slot.d_beta = arguments.scratch.d_beta + chunk.row;
    const std::int64_t key_row =
        std::int64_t{chunk.key_head} * static_cast<int>(pass.in.packing.tokens) + chunk.token;
    slot.group_sums = {arguments.scratch.group_sums.rows + key_row,
                       arguments.scratch.group_sums.units + key_row};
  }

  __device__ __forceinline__ void release(int /*n*/) const {}

  /// dg of a token adds up exactly the paths that cross its decay, so nothing large cancels.
  __device__ __forceinline__ void retire(int n) const {
    if (V::kReplay) return;
    const BackwardSlot& slot = this->slot(n);
    const Task& task = slot.task;
    const ChunkSums& sums = this->sums(n);
    const auto own = [](const float* vector) { return reinterpret_cast<const float2*>(vector)[lane()]; };
    const float2 into_state = own(sums.into_state[0]) + own(sums.into_state[1]);
    const float2 from_state = own(sums.from_state[0]) + own(sums.from_state[1]);
    float2 outflow{};
    for (const auto& part : sums.crossing) outflow = outflow + own(part);
    float totals[] = {outflow.x + outflow.y, into_state.x + into_state.y, from_state.x + from_state.y,
                      sums.through_chunk[lane()]};
    LaneSums others[4];
    sum_other_lanes(totals, others);
    // Summed from the end, so that tokens after the last cotangent get exactly 0. Nothing crosses the first.
    const float within_second = -others[0].above - outflow.y;
    const float within_first = lane() == 0 ? 0 : within_second - outflow.x;
    const float through_state = others[1].below + others[2].above + from_state.y +
                                slot.decay() * totals[3] * (slot.units.gradient * slot.unit);

    float* to = arguments.scratch.d_log_decay + task.row + 2 * lane();
    if (2 * lane() < task.role.rows) to[0] = through_state + from_state.x + within_first;
    if (2 * lane() + 1 < task.role.rows) to[1] = through_state + into_state.x + within_second;
  }

  /// A head needs the sums of the one before it. It also lets the next one keep up, if that is close behind,
  /// so that its own sums are still in the L2 cache when they are read.
  __device__ __forceinline__ void admit(int n) const {
    if (V::kReplay) return;
    const BackwardSlot& slot = this->slot(n);
    const Role role = slot.task.role;
    const int* progress = pass.plan.progress + slot.task.run;
    const int step = slot.task.step;
    if (!role.closes_group) {
      constexpr int kLead = 2;
      constexpr int kOutOfReach = 8;
      wait_for(progress + 1,
               [&](int done) { return done == 0 || step - done <= kLead || step - done > kOutOfReach; });
    }
    if (!role.opens_group) wait_for(progress - 1, [&](int done) { return done > step; });
    shared.turn.arrive();
  }

  /// One warp converts q, one k and one dO.
  __device__ __forceinline__ bool convert(int n) {
    BackwardSlot& slot = this->slot(n);
    slot.loaded.wait(round_of<kStages>(n));
    const Role role = slot.task.role;
    const int which = this->warp_in_group - 1;
    if (role.stop) {
      slot.converted.arrive();
    } else if (which <= kKeys) {
      constexpr int kShare = Context::kScoreWarpsConvertQueries ? kStrips / 2 : kStrips;
      const int first = 2 * (kStrips - kShare) + kShare * which;
      convert_keys<V>(this->inputs(n).qk, first, first + kShare, role.rows, pass.in.l2norm, slot.extremes,
                      V::kReplay ? nullptr : &slot.l2norm_factors[0][0]);
      Backend::publish_tiles();
      slot.converted.arrive();
    } else {
      serve_values(n, role);
    }
    return !role.stop;
  }

  /// The warps for q and k each store half of dv, for the oldest task in flight.
  __device__ __forceinline__ void follow_up(int n, bool more) const {
    if constexpr (!V::kReplay) {
      const int oldest = n + 1 - kStages;
      if (this->warp_in_group < 3 && oldest >= 0 && (more || oldest < n))
        finish_task(oldest, this->warp_in_group - 1);
    }
  }

  __device__ __forceinline__ void fill_uncovered() const {
    if (V::kReplay) return;
    const Uncovered uncovered(pass, coverage_of<Direction::backward>(pass));
    uncovered.fill_rows(arguments.dq, pass.in.key_heads);
    uncovered.fill_rows(arguments.dk, pass.in.key_heads);
    uncovered.fill_rows(arguments.dv, pass.in.value_heads);
    uncovered.fill_exit_states();
  }

 private:
  static __device__ __forceinline__ void load_saved(Tile& to, const void* from, int rows, Barrier& landed) {
    Backend::load_cells(to.cells, from, 8 * rows, landed);
    if (rows == kChunk) return;
    zero_from(to, rows);
    Backend::publish_tiles();
  }

  /// dV = beta X. The first warp then lets the next value head add to dq and dk.
  __device__ __forceinline__ void finish_task(int n, int half) const {
    BackwardSlot& slot = this->slot(n);
    shared.solved.wait(n);
    new_phase();
    const Task task = slot.task;
    const float unit = slot.units.gradient;
    const int index = lane() % 8;
    const int rows = 8 * half + index < arguments.dv.width ? task.role.rows : 0;
    uint4* to = arguments.dv.cell(task.token + lane() / 8, task.head, 8 * half + index);
#pragma unroll 1
    for (int first = lane() / 8; first < rows; first += 8, to += 8 * arguments.dv.stride) {
      Cell cells[2];
      float beta[2];
      unrolled<2>([&](int i) {
        cells[i] = bits_as<Cell>(shared.tiles.solution[half].cell(first + 4 * i, index));
        beta[i] = slot.gates.beta[first + 4 * i];
      });
      unrolled<2>([&](int i) {
        const Cell result = converted<typename V::Operand, typename V::Input>(cells[i], beta[i] * unit);
        if (first + 4 * i < rows) __stcs(to + 4 * i * arguments.dv.stride, bits_as<uint4>(result));
      });
    }
    shared.solution_free.arrive();
    slot.done.arrive();
    if (half != 0 || pass.plan.progress == nullptr) return;
    slot.done.wait(round_of<kStages>(n));
    if (lane() == 0) store_release(pass.plan.progress + task.run, task.step + 1);
  }

  /// Converts dO, then loads S and Y, which have only one buffer.
  __device__ __forceinline__ void serve_values(int n, Role role) {
    BackwardSlot& slot = this->slot(n);
    const Task& task = slot.task;
    const SavedRows saved{pass.saved, task.row};
    const float saved_unit = !V::kReplay && role.rows > 0 ? saved.unit() : 1;
    convert_cotangent(slot, this->inputs(n).d_o, role.value_rows(), pass.in.scale);
    if (lane() == 0) slot.unit = saved_unit;
    slot.converted.arrive();
    if constexpr (!V::kReplay) {
      shared.history_free.wait(n - 1);
      load_history(task, saved, role.rows);
    }
  }

  __device__ __forceinline__ void load_history(const Task& task, const SavedRows& saved, int rows) {
    unrolled<2>([&](int half) {
      load_saved(shared.tiles.corrections[half], saved.corrections(half, rows), rows, shared.history);
    });
    auto* const state = reinterpret_cast<uint4*>(shared.tiles.state);
    if (task.saved_state != nullptr) {
      Backend::load_cells(state, task.saved_state, 4 * kTileCells, shared.history);
    } else if (!state_is_zero) {
#pragma unroll 4
      for (int i = lane(); i < 4 * kTileCells; i += 32) state[i] = {};
      Backend::publish_tiles();
    }
    state_is_zero = task.saved_state == nullptr;
    Backend::finish_loads(shared.history);
  }

  static __device__ __forceinline__ void convert_cotangent(BackwardSlot& slot, Tile (&d_o)[2], int rows,
                                                           float scale) {
    const float largest = measure_values<V>(d_o, rows);
    // dO sits low in the range, so that it still fits when it is brought into the unit of Z.
    const float unit = V::kScaled ? unit_for<4>(largest) : 1;
    if constexpr (V::kScaled) {
      for_each_cell<2>(d_o, rows, [&](Cell cell, uint4& place) {
        for (std::uint32_t& word : cell.words)
          word = pack<typename V::Operand>(unpack_scaled<typename V::Input>(word, per(unit)));
        place = bits_as<uint4>(cell);
      });
    }
    if (lane() == 0) {
      slot.extremes.value = largest;
      slot.units.d_o = unit * scale;
    }
    Backend::publish_tiles();
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
