#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"
#include "kernels/delta_rule/chunked/convert.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/uncovered.cuh"

// The backward kernel's input warpgroup. Between loading and converting, it also writes dg and dv.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
class BackwardInputs : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using Context::arguments, Context::pass, Context::shared, Context::kStages;

 public:
  __device__ __forceinline__ explicit BackwardInputs(const Context& block) : Context(block) {}

  __device__ __forceinline__ void run() {
    if (this->warp_in_group == 0) {
      feed<V>(pass, shared.slots, *this);
    } else if (this->warp_in_group == 3) {
      serve_values();
      if (!V::kReplay) fill_uncovered();
    } else {
      serve_keys(this->warp_in_group - 1);
    }
  }

  __device__ __forceinline__ void prefetch(const Chunk& chunk) const {
    Backend::prefetch_rows(arguments.q, chunk.token, chunk.key_head, chunk.rows);
    Backend::prefetch_rows(arguments.k, chunk.token, chunk.key_head, chunk.rows);
    Backend::prefetch_rows(arguments.d_o, chunk.token, chunk.head, chunk.value_rows);
    Backend::prefetch_cells(SavedRows{pass, chunk.head, chunk.token}.coupling(), 8 * chunk.rows);
  }

  __device__ __forceinline__ void load(int n, const Chunk& chunk) const {
    auto& inputs = this->inputs(n);
    Barrier& loaded = this->slot(n).loaded;
    Backend::load_rows(inputs.qk[kQueries], arguments.q, chunk.token, chunk.key_head, chunk.rows, loaded);
    Backend::load_rows(inputs.qk[kKeys], arguments.k, chunk.token, chunk.key_head, chunk.rows, loaded);
    Backend::load_rows(inputs.d_o, arguments.d_o, chunk.token, chunk.head, chunk.value_rows, loaded);
    load_saved(inputs.coupling, SavedRows{pass, chunk.head, chunk.token}.coupling(), chunk.rows, loaded);
    if (V::kReplay || lane() != 0) return;
    BackwardSlot& slot = this->slot(n);
    slot.results[kQueries] = arguments.dq.cell(chunk.token, chunk.key_head, 0);
    slot.results[kKeys] = arguments.dk.cell(chunk.token, chunk.key_head, 0);
    slot.d_beta = arguments.scratch.d_beta + SavedRows{pass, chunk.head, chunk.token}.index();
    slot.group_sums =
        arguments.scratch.group_sums + sum_pair(pass.in.packing, chunk.key_head, chunk.sequence, chunk.token);
  }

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
    // Summed from the end, so that tokens after the last cotangent get exactly 0. Nothing crosses the first.
    const float within_second = -sum_of_lanes_above(outflow.x + outflow.y) - outflow.y;
    const float within_first = lane() == 0 ? 0 : within_second - outflow.x;
    const float through_state = sum_of_lanes_below(into_state.x + into_state.y) +
                                sum_of_lanes_above(from_state.x + from_state.y) + from_state.y +
                                slot.decay() * warp_total(sums.through_chunk[lane()]);

    const float unit = slot.units.gradient * slot.unit;
    float* to = arguments.scratch.d_log_decay + SavedRows{pass, task.head, task.token}.index() + 2 * lane();
    if (2 * lane() < task.role.rows) to[0] = (through_state + from_state.x + within_first) * unit;
    if (2 * lane() + 1 < task.role.rows) to[1] = (through_state + into_state.x + within_second) * unit;
  }

 private:
  static __device__ __forceinline__ void load_saved(Tile& to, const void* from, int rows, Barrier& landed) {
    Backend::load_cells(to.cells, from, 8 * rows, landed);
    if (rows == kChunk) return;
    zero_from(to, rows);
    Backend::publish_tiles();
  }

  /// One warp converts q and one k. Each then stores half of dv for the oldest task in flight.
  __device__ __forceinline__ void serve_keys(int which) {
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.loaded.wait(n / kStages);
      const Role role = slot.task.role;
      if (!role.stop) {
        convert_keys<V>(this->inputs(n).qk, kStrips * which, kStrips * (which + 1), role.rows, pass.in.l2norm,
                        slot.extremes, &slot.l2norm_factors[0][0]);
        Backend::publish_tiles();
      }
      slot.converted.arrive();
      const int oldest = n + 1 - kStages;
      if (!V::kReplay && oldest >= 0 && !(role.stop && oldest == n)) finish_task(oldest, which);
      if (role.stop) return;
    }
  }

  /// dV = beta X. The first warp then lets the next value head add to dq and dk.
  __device__ __forceinline__ void finish_task(int n, int half) {
    BackwardSlot& slot = this->slot(n);
    shared.solved.wait(n);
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
        cells[i] = bits_as<Cell>(shared.solution[half].cell(first + 4 * i, index));
        beta[i] = slot.gates.beta[first + 4 * i];
      });
      unrolled<2>([&](int i) {
        const Cell result = converted<typename V::Operand, typename V::Input>(cells[i], beta[i] * unit);
        if (first + 4 * i < rows) __stcs(to + 4 * i * arguments.dv.stride, bits_as<uint4>(result));
      });
    }
    shared.solution_free.arrive();
    slot.done.arrive();
    if (half != 0 || task.role.closes_group) return;
    slot.done.wait(n / kStages);
    if (lane() == 0) store_release(pass.plan.progress + task.run, task.step + 1);
  }

  /// Converts dO, then loads S and Y, which have one buffer and so wait for it in L2.
  __device__ __forceinline__ void serve_values() {
    bool state_is_zero = false;
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.loaded.wait(n / kStages);
      const Task task = slot.task;
      if (task.role.stop) return slot.converted.arrive();
      const SavedRows saved{pass, task.head, task.token};
      float saved_unit = 1;
      if (!V::kReplay && task.role.rows > 0) {
        unrolled<2>([&](int half) { Backend::prefetch_cells(saved.corrections(half), 8 * task.role.rows); });
        if (task.saved_state != nullptr) Backend::prefetch_cells(task.saved_state, 4 * kTileCells);
        saved_unit = saved.unit();
      }
      convert_cotangent(slot, this->inputs(n).d_o, task.role.value_rows());
      if (lane() == 0) slot.unit = saved_unit;
      slot.converted.arrive();
      if (V::kReplay) continue;

      shared.history_free.wait(n - 1);
      unrolled<2>([&](int half) {
        load_saved(shared.corrections[half], saved.corrections(half), task.role.rows, shared.history);
      });
      const int state_rows = task.saved_state == nullptr ? 0 : kChunk;
      if (state_rows > 0 || !state_is_zero) {
#pragma unroll 1
        for (int tile = 0; tile < 4; ++tile) {
          load_saved(shared.state[tile / 2][tile % 2], task.saved_state + tile * kTileCells, state_rows,
                     shared.history);
        }
      }
      state_is_zero = state_rows == 0;
      Backend::finish_loads(shared.history);
      if (!task.role.opens_group) {
        if (lane() == 0) wait_for_at_least(pass.plan.progress + task.run - 1, task.step + 1);
        __syncwarp();
        Backend::prefetch_cells(slot.group_sums, (task.role.rows + 1) / 2 * sizeof(SumPair) / sizeof(uint4));
      }
      shared.turn.arrive();
    }
  }

  __device__ __forceinline__ void convert_cotangent(BackwardSlot& slot, Tile (&d_o)[2], int rows) {
    const float largest = measure_values<V>(d_o, rows);
    // dO sits low in the range, so that it still fits when it is brought into the unit of Z.
    const float unit = V::kScaled ? unit_for<4>(largest) : 1;
    if constexpr (V::kScaled) {
      for_each_cell<4>(d_o, rows, [&](const Cell& cell, uint4& place) {
        place = bits_as<uint4>(converted<typename V::Input, typename V::Operand>(cell, per(unit)));
      });
    }
    if (lane() == 0) {
      slot.extremes.value = largest;
      slot.units.d_o = unit * pass.in.scale;
    }
    Backend::publish_tiles();
  }

  __device__ __forceinline__ void fill_uncovered() {
    const Uncovered uncovered(pass);
    uncovered.fill_rows(arguments.dq, pass.in.key_heads);
    uncovered.fill_rows(arguments.dk, pass.in.key_heads);
    uncovered.fill_rows(arguments.dv, pass.in.value_heads);
    uncovered.fill_exit_states();
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
