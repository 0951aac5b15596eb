#pragma once

#include "kernels/delta_rule/chunked/backward_keys.cuh"
#include "kernels/delta_rule/chunked/backward_scores.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/state.cuh"
#include "kernels/delta_rule/chunked/uncovered.cuh"

// The backward kernel: who does what, the copies, the state's recurrence and dg.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
class Backward : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context::arguments, Context::pass, Context::shared, Context::kStages;

 public:
  using Arguments = BackwardArguments<Backend>;
  using Shared = typename Context::Shared;

  static __device__ __forceinline__ void run(const Arguments& arguments) {
    Backward block(arguments);
    if (threadIdx.x == 0) block.init_barriers();
    __syncthreads();

    const int group = warpgroup();
    if (group == kCopyGroup) {
      Backend::template set_registers<48>();
      if (warp() == 0) block.load_inputs();
      if (warp() == 1 && !V::kReplay) block.load_history();
      if (warp() == 2 && !V::kReplay) block.finish_chunks();
      if (warp() == 3 && !V::kReplay) block.fill_uncovered();
    } else if (group == kScoreGroup) {
      BackwardScores<V>(block).run();
    } else {
      Backend::template set_registers<168>();
      block.carry_gradient(group);
    }
  }

 private:
  __device__ __forceinline__ explicit Backward(const Arguments& arguments)
      : Context{arguments, arguments.pass, dynamic_shared<Shared>()} {}

  __device__ __forceinline__ void init_barriers() {
    constexpr int kComputing = kStateThreads + kGroupThreads;
    for (Slot& slot : shared.slots) slot.init(kComputing, V::kReplay ? kStateThreads : 32);
    shared.history.init(32);
    shared.solved.init(kStateThreads);
    shared.query_pull.init(kGroupThreads);
    shared.key_pull.init(kGroupThreads);
    shared.history_free.init(kComputing);
    shared.attention_free.init(kStateThreads);
    Backend::publish_tiles();
  }

  /// Loads `count` cells of `capacity`, and zeroes the rest.
  static __device__ __forceinline__ void load_padded(Tile* to, const void* from, int count, int capacity,
                                                     Barrier& landed) {
    auto* cells = reinterpret_cast<uint4*>(to);
    Backend::load_cells(cells, from, count, landed);
    if (count == capacity) return;
    for (int i = count + lane(); i < capacity; i += 32) cells[i] = {};
    Backend::publish_tiles();
  }

  __device__ __forceinline__ void load_inputs() {
    feed<V>(pass, shared.slots, [&](int stage, const Task& task) {
      auto& inputs = shared.inputs[stage];
      Barrier& loaded = shared.slots[stage].loaded;
      Backend::load_rows(inputs.q, arguments.q, task.token, task.key_head, task.rows, loaded);
      Backend::load_rows(inputs.k, arguments.k, task.token, task.key_head, task.rows, loaded);
      Backend::load_rows(inputs.d_o, arguments.d_o, task.token, task.head, task.value_rows(), loaded);
      load_padded(&inputs.coupling, SavedChunk{pass, task}.coupling(), 8 * task.rows, kTileCells, loaded);
    });
  }

  /// S and Y have one buffer, so they wait for it in L2.
  __device__ __forceinline__ void load_history() {
    constexpr int kStateCells = 4 * kTileCells;
    bool state_is_zero = false;
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.loaded.wait(n / kStages);
      const Task& task = slot.task;
      if (task.stop) return;
      const SavedChunk saved{pass, task};
      const int state_cells = task.slot < 0 ? 0 : kStateCells;
      unrolled<2>([&](int half) { Backend::prefetch_cells(saved.corrections(half), 8 * task.rows); });
      Backend::prefetch_cells(saved.state(), state_cells);
      if (lane() == 0) slot.units.history = task.rows > 0 ? saved.unit() : 1;

      shared.history_free.wait(n - 1);
      unrolled<2>([&](int half) {
        load_padded(&shared.corrections[half], saved.corrections(half), 8 * task.rows, kTileCells,
                    shared.history);
      });
      if (state_cells > 0 || !state_is_zero)
        load_padded(shared.state[0], saved.state(), state_cells, kStateCells, shared.history);
      state_is_zero = state_cells == 0;
      if (!this->opens_group(task) && lane() == 0)
        wait_for_at_least(pass.plan.progress + task.run - 1, task.step + 1);
      Backend::finish_loads(shared.history);
    }
  }

  /// dg of a token adds up exactly the paths that cross its decay, so nothing large cancels.
  __device__ __forceinline__ void finish_chunks() {
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.done.wait(n / kStages);
      const Task& task = slot.task;
      if (task.stop) return;
      const ChunkSums& sums = this->sums(n);
      const auto own = [](const float* vector) { return reinterpret_cast<const float2*>(vector)[lane()]; };
      const float2 ending = own(sums.from_state[0]) + own(sums.from_state[1]);
      float2 starting = own(sums.into_state[0]) + own(sums.into_state[1]);
      for (const auto& part : sums.crossing) starting = starting + own(part);
      float crossing = slot.gates.whole() * warp_total(lane() < 8 ? sums.through_chunk[lane()] : 0);
      crossing +=
          sum_of_lanes_below(starting.x + starting.y) + sum_of_lanes_above(ending.x + ending.y) + ending.y;

      const float unit = slot.units.gradient * slot.units.history;
      float* to = arguments.scratch.d_log_decay + SavedChunk{pass, task}.row() + 2 * lane();
      if (2 * lane() < task.rows) to[0] = (crossing + ending.x) * unit;
      if (2 * lane() + 1 < task.rows) to[1] = (crossing + starting.x) * unit;
      const int run = this->closes_group(task) ? -1 : task.run;
      const int steps = task.step + 1;
      slot.empty.arrive();
      if (run >= 0 && lane() == 0) store_release(pass.plan.progress + run, steps);
    }
  }

  __device__ __forceinline__ void fill_uncovered() {
    const Uncovered uncovered(pass);
    uncovered.fill_rows(arguments.dq, pass.in.key_heads);
    uncovered.fill_rows(arguments.dk, pass.in.key_heads);
    uncovered.fill_rows(arguments.dv, pass.in.value_heads);
    uncovered.fill_exit_states();
  }

  __device__ __forceinline__ void carry_gradient(int half) {
    State<V> gradient{};
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.prepared.wait(n / kStages);
      if (slot.task.stop) return slot.done.arrive();
      if (slot.task.first) gradient.enter(slot, half, 1);
      gradient.choose_unit(slot);
      advance(gradient, n, half);
      if constexpr (!V::kReplay) {
        shared.solved.wait(n);
        shared.history.wait(n);
        KeyGradients<V> key_gradients(*this, n, half);
        key_gradients.queries();
        key_gradients.keys();
      }
      if (slot.task.last) gradient.leave(slot.task.exit, half, slot.gates.lead);
      (V::kReplay ? slot.empty : slot.done).arrive();
    }
  }

  /// Finds X, and steps Z back over one chunk. Every block here is transposed: its rows are values.
  __device__ __forceinline__ void advance(State<V>& gradient, int n, int half) {
    BackwardSlot& slot = this->slot(n);
    const Gates& gates = slot.gates;
    const auto& inputs = this->inputs(n);
    if (threadIdx.x == 0) slot.units.gradient = gradient.unit;
    const float d_o_unit = slot.units.d_o * per(gradient.unit);

    Block solution;
    Block direct;
    if (!V::kReplay) shared.history_free.wait(n - 1);
    unrolled<2>([&](int h) { Backend::store(shared.gradient[half][h], rounded<T>(gradient.keys[h])); });
    Backend::publish_tiles();
    for (Block& block : gradient.keys) scale(block, gates.whole());
    sync_warpgroup(half);
    Backend::begin();
    Backend::template product<T>(direct, transposed(inputs.d_o[half]), shared.attention);
    start_row_products<V>(solution, shared.gradient[half], inputs.k);
    Backend::commit();
    Backend::template wait<0>(direct, solution);
    if (V::kReplay) shared.attention_free.arrive();

    unrolled<kPairs>([&](int p) {
      set_pair(solution, p,
               pair_of(solution, p) * column_values(gates.to_end, p) + pair_of(direct, p) * d_o_unit);
    });
    Fragment weighted = rounded_columns<T>(solution, gates.beta, -1);
    Backend::begin(solution, weighted);
    Backend::template add_product<T>(solution, weighted, inputs.coupling);
    Backend::commit();
    Fragment outputs = load(transposed(inputs.d_o[half]));
    unrolled<kPairs>([&](int p) {
      outputs.x[p] = pack<T>(unpack<T>(outputs.x[p]) * (column_values(gates.from_start, p) * d_o_unit));
    });
    Backend::template wait<0>(solution);

    Fragment update = rounded_columns<T>(solution, gates.update);
    Backend::begin(outputs, update, gradient.keys[0], gradient.keys[1]);
    unrolled<2>([&](int h) {
      Backend::template add_product<T>(gradient.keys[h], outputs, inputs.q[h]);
      Backend::template add_product<T>(gradient.keys[h], update, inputs.k[h]);
    });
    Backend::commit();
    if constexpr (!V::kReplay) {
      Backend::store_transposed(shared.solution[half], rounded<T>(solution));
      Backend::publish_tiles();
      shared.solved.arrive();
    }
    Backend::template wait<0>(gradient.keys[0], gradient.keys[1]);
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
