#pragma once

#include "kernels/delta_rule/chunked/coupling.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/prepare.cuh"
#include "kernels/delta_rule/chunked/state.cuh"
#include "kernels/delta_rule/chunked/uncovered.cuh"

// The forward kernel. docs/delta-rule-kernel.md has the equations and their letters.
namespace gdncheck::kernels::cuda::chunked {

template <class Backend>
struct ForwardArguments {
  typename Backend::Rows q, k, v, o;
  Pass pass;
};

template <class V>
class Forward {
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  static constexpr int kStages = Backend::kForwardStages;

 public:
  using Arguments = ForwardArguments<Backend>;

  struct Shared {
    struct Inputs {
      Tile q[2];  // later O
      Tile k[2];
      Tile v[2];  // later Y
    } inputs[kStages];
    struct Scores {
      Tile coupling;   // C
      Tile attention;  // P beta
    } scores[2];
    Tile state[2][2];  // on its way to Saved
    Slot slots[kStages];
    Barrier q_free;
  };

  static __device__ __forceinline__ void run(const Arguments& arguments) {
    Forward block(arguments);
    if (threadIdx.x == 0) {
      for (Slot& slot : block.shared_.slots) slot.init(kStateThreads, V::kReplay ? kStateThreads : 32);
      block.shared_.q_free.init(kStateThreads);
      Backend::publish_tiles();
    }
    __syncthreads();

    const int group = warpgroup();
    if (group == kCopyGroup) {
      Backend::template set_registers<48>();
      if (warp() == 0) block.load();
      if (warp() == 1 && !V::kReplay) block.store_results();
      if (warp() == 2 && !V::kReplay) block.fill_uncovered();
    } else if (group == kScoreGroup) {
      Backend::template set_registers<112>();
      block.score();
    } else {
      Backend::template set_registers<176>();
      block.carry_state(group);
    }
  }

 private:
  using Inputs = typename Shared::Inputs;
  using Scores = typename Shared::Scores;

  __device__ __forceinline__ explicit Forward(const Arguments& arguments)
      : arguments_(arguments), pass_(arguments.pass), shared_(dynamic_shared<Shared>()) {}

  __device__ __forceinline__ bool saving() const { return !V::kReplay && pass_.saved.units != nullptr; }

  __device__ __forceinline__ void load() {
    feed<V>(pass_, shared_.slots, [&](int stage, const Task& task) {
      Inputs& inputs = shared_.inputs[stage];
      Barrier& loaded = shared_.slots[stage].loaded;
      Backend::load_rows(inputs.k, arguments_.k, task.token, task.key_head, task.rows, loaded);
      if (!V::kReplay)
        Backend::load_rows(inputs.q, arguments_.q, task.token, task.key_head, task.rows, loaded);
      Backend::load_rows(inputs.v, arguments_.v, task.token, task.head, task.value_rows(), loaded);
    });
  }

  __device__ __forceinline__ void store_results() {
    for (int n = 0;; ++n) {
      Slot& slot = shared_.slots[n % kStages];
      slot.done.wait(n / kStages);
      const Task& task = slot.task;
      if (task.stop) return;
      const Inputs& results = shared_.inputs[n % kStages];
      Backend::store_rows(arguments_.o, results.q, task.token, task.head, task.rows);
      if (saving()) {
        const SavedChunk saved{pass_, task};
        unrolled<2>([&](int half) {
          Backend::store_cells(saved.corrections(half), results.v[half].cells, 8 * task.rows);
        });
        Backend::store_cells(saved.coupling(), shared_.scores[n % 2].coupling.cells, 8 * task.rows);
      }
      Backend::finish_stores();
      slot.empty.arrive();
    }
  }

  __device__ __forceinline__ void fill_uncovered() {
    const Uncovered uncovered(pass_);
    uncovered.fill_rows(Backend::plain(arguments_.o), pass_.in.value_heads);
    uncovered.fill_exit_states();
  }

  /// Makes what does not depend on the state, ahead of the warpgroups that carry it.
  __device__ __forceinline__ void score() {
    for (int n = 0;; ++n) {
      Slot& slot = shared_.slots[n % kStages];
      slot.loaded.wait(n / kStages);
      if (slot.task.stop) return slot.prepared.arrive();
      Inputs& inputs = shared_.inputs[n % kStages];

      const RowNorm key = prepare_keys<V>(inputs.k, slot.task.rows, pass_.in.l2norm);
      if (!V::kReplay) prepare_keys<V>(inputs.q, slot.task.rows, pass_.in.l2norm);
      Backend::publish_tiles();
      sync_warpgroup(kScoreGroup);
      Block gram;
      Block attention{};
      Backend::begin();
      start_row_products<V>(gram, inputs.k, inputs.k);
      if (!V::kReplay) start_row_products<V>(attention, inputs.q, inputs.k);
      Backend::commit();
      prepare_values(slot, inputs.v, key);
      Backend::template wait<0>(gram, attention);

      const RowValues levels = row_values(slot.gates.level);
      Fragment weights;
      unrolled<kPairs>([&](int p) {
        const float2 decay = decays(slot.gates, levels, p);
        set_pair(gram, p, off_diagonal(pair_of(gram, p) * decay, p));
        weights.x[p] = pack<T>(pair_of(attention, p) * decay * column_values(slot.gates.beta, p));
      });

      // There are only two sets of scores.
      if (kStages > 2 && n >= 2) shared_.slots[(n - 2) % kStages].empty.wait((n - 2) / kStages);
      Scores& scores = shared_.scores[n % 2];
      solve_coupling<V>(gram, slot.gates.beta, scores.coupling, scores.attention);
      Backend::store(scores.coupling, rounded<T>(gram));
      if (!V::kReplay) Backend::store(scores.attention, weights);
      Backend::publish_tiles();
      slot.prepared.arrive();
    }
  }

  /// The values stay as they came, since they are never an operand.
  static __device__ __forceinline__ void prepare_values(Slot& slot, Tile (&v)[2], const RowNorm& key) {
    const int rows = slot.task.value_rows();
    if (HalfRow::row() >= rows) HalfRow{}.write(v);
    if constexpr (V::kScaled) {
      // The floor leaves room for the values themselves, which Y includes.
      const float weight = fmaxf(fabsf(slot.gates.beta[HalfRow::row()]) * key.length, 1.0F / kChunk);
      slot.extremes.step.offer(HalfRow::read(v, kChunk).largest_magnitude<typename V::Input>() * weight);
      offer_reach(slot, key);
    }
  }

  __device__ __forceinline__ void carry_state(int half) {
    State<V> state{};
    for (int n = 0;; ++n) {
      Slot& slot = shared_.slots[n % kStages];
      slot.prepared.wait(n / kStages);
      if (slot.task.stop) {
        Backend::finish_stores();
        return slot.done.arrive();
      }
      if (slot.task.first) state.enter(slot, half, slot.gates.lead);
      state.choose_unit(slot);
      advance(state, n, half);
      if (slot.task.last) state.leave(slot.task.exit, half, 1);
      (V::kReplay ? slot.empty : slot.done).arrive();
    }
  }

  /// One chunk. Every block here is transposed: its rows are values.
  __device__ __forceinline__ void advance(State<V>& state, int n, int half) {
    const Slot& slot = shared_.slots[n % kStages];
    const Gates& gates = slot.gates;
    Inputs& inputs = shared_.inputs[n % kStages];
    const Scores& scores = shared_.scores[n % 2];

    Block correction;
    Block output{};
    // One half of the keys at a time, for want of registers.
    unrolled<2>([&](int h) {
      Fragment entering = rounded<T>(state.keys[h]);
      scale(state.keys[h], gates.whole());
      if (saving()) save_state(slot.task, entering, state.unit, half, h);
      Backend::begin(entering);
      Backend::template product<T>(correction, entering, transposed(inputs.k[h]), h > 0);
      if (!V::kReplay) Backend::template product<T>(output, entering, transposed(inputs.q[h]), h > 0);
      Backend::commit();
      Backend::template wait<0>(correction, output);
    });
    if (!V::kReplay) shared_.q_free.arrive();

    const Fragment values = chunked::load(transposed(inputs.v[half]));
    const float per_unit = per(state.unit);
    unrolled<kPairs>([&](int p) {
      const float2 predicted = pair_of(correction, p) * column_values(gates.from_start, p);
      set_pair(correction, p, unpack<typename V::Input>(values.x[p]) * per_unit - predicted);
    });
    Fragment weighted = rounded_columns<T>(correction, gates.beta, -1);
    Backend::begin(correction, weighted);
    Backend::template add_product<T>(correction, weighted, transposed(scores.coupling));
    Backend::commit();
    if (!V::kReplay) scale_columns(output, gates.from_start);
    Backend::template wait<0>(correction);

    Fragment corrections = rounded<T>(correction);
    Fragment update = rounded_columns<T>(correction, gates.update);
    if (saving()) Backend::store_transposed(inputs.v[half], corrections);
    Backend::begin(output, corrections, update, state.keys[0], state.keys[1]);
    if (!V::kReplay) {
      Backend::template add_product<T>(output, corrections, transposed(scores.attention));
      Backend::commit();
    }
    unrolled<2>([&](int h) { Backend::template add_product<T>(state.keys[h], update, inputs.k[h]); });
    Backend::commit();
    if (!V::kReplay) {
      Backend::template wait<1>(output);
      shared_.q_free.wait(n);
      Backend::store_transposed(inputs.q[half],
                                rounded<typename V::Input>(output, pass_.in.scale * state.unit));
      Backend::publish_tiles();
    }
    Backend::template wait<0>(state.keys[0], state.keys[1]);
  }

  /// Each warp sends its own rows, so it waits for no other.
  __device__ __forceinline__ void save_state(const Task& task, const Fragment& state, float unit, int half,
                                             int key_half) {
    constexpr int kWarpCells = 16 * 8;
    const SavedChunk saved{pass_, task};
    if (key_half == 0 && threadIdx.x == 0 && task.rows > 0) saved.unit() = unit;
    if (task.slot < 0) return;
    if (key_half == 0) Backend::finish_stores();
    Tile& staged = shared_.state[half][key_half];
    Backend::store(staged, state);
    Backend::publish_tiles();
    __syncwarp();
    uint4* to = reinterpret_cast<uint4*>(saved.state()) + (2 * half + key_half) * kTileCells;
    Backend::store_cells(to + kWarpCells * warp(), staged.cells + kWarpCells * warp(), kWarpCells);
  }

  const Arguments& arguments_;
  const Pass& pass_;
  Shared& shared_;
};

}  // namespace gdncheck::kernels::cuda::chunked
