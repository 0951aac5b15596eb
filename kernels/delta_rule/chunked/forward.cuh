#pragma once

#include "kernels/delta_rule/chunked/convert.cuh"
#include "kernels/delta_rule/chunked/coupling.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/scores.cuh"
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

  struct Inputs {
    Tile qk[2][2];  // O takes the place of q
    Tile v[2];      // later Y
  };

  struct Scores {
    Tile coupling;   // C
    Tile attention;  // P
  };

 public:
  using Arguments = ForwardArguments<Backend>;

  struct Shared {
    Inputs inputs[kStages];
    Scores scores[2];
    Tile state[2][2];  // on its way to Saved
    Slot slots[kStages];
    Barrier q_free;
    Barrier scores_free[2];
  };

  static __device__ __forceinline__ void run(const Arguments& arguments) {
    Forward block(arguments);
    if (threadIdx.x == 0) {
      for (Slot& slot : block.shared_.slots) slot.init(kStateThreads);
      block.shared_.q_free.init(kStateThreads);
      for (Barrier& barrier : block.shared_.scores_free) barrier.init(32);
      Backend::publish_tiles();
    }
    __syncthreads();

    const int group = block.warp_ / 4;
    if (group == kInputGroup) {
      Backend::template set_registers<64>();
      if (block.warp_ % 4 == 0) {
        feed<V>(block.pass_, block.shared_.slots, block);
      } else {
        block.convert(block.warp_ % 4 - 1);
      }
    } else if (group == kScoreGroup) {
      Backend::template set_registers<96>();
      block.score();
    } else {
      Backend::template set_registers<176>();
      block.carry_state(group);
    }
  }

  __device__ __forceinline__ void prefetch(const Chunk& chunk) const {
    Backend::prefetch_rows(arguments_.k, chunk.token, chunk.key_head, chunk.rows);
    if (!V::kReplay) Backend::prefetch_rows(arguments_.q, chunk.token, chunk.key_head, chunk.rows);
    Backend::prefetch_rows(arguments_.v, chunk.token, chunk.head, chunk.value_rows);
  }

  __device__ __forceinline__ void load(int n, const Chunk& chunk) const {
    Inputs& inputs = shared_.inputs[n % kStages];
    Barrier& loaded = slot(n).loaded;
    Backend::load_rows(inputs.qk[kKeys], arguments_.k, chunk.token, chunk.key_head, chunk.rows, loaded);
    if (!V::kReplay)
      Backend::load_rows(inputs.qk[kQueries], arguments_.q, chunk.token, chunk.key_head, chunk.rows, loaded);
    Backend::load_rows(inputs.v, arguments_.v, chunk.token, chunk.head, chunk.value_rows, loaded);
  }

  __device__ __forceinline__ void retire(int n) const {
    if constexpr (!V::kReplay) {
      const Task task = slot(n).task;
      const int rows = task.role.rows;
      const Inputs& results = shared_.inputs[n % kStages];
      Backend::store_rows(arguments_.o, results.qk[kQueries], task.token, task.head, rows);
      if (saving()) {
        const SavedRows saved{pass_, task.head, task.token};
        unrolled<2>([&](int half) {
          Backend::store_cells(saved.corrections(half), results.v[half].cells, 8 * rows);
        });
        Backend::store_cells(saved.coupling(), shared_.scores[n % 2].coupling.cells, 8 * rows);
        if (lane() == 0 && rows > 0) saved.unit() = slot(n).unit;
      }
      Backend::finish_stores();
    }
    shared_.scores_free[n % 2].arrive();
  }

 private:
  __device__ __forceinline__ explicit Forward(const Arguments& arguments)
      : arguments_(arguments),
        pass_(arguments.pass),
        shared_(dynamic_shared<Shared>()),
        warp_(uniform_warp()) {}

  __device__ __forceinline__ Slot& slot(int n) const { return shared_.slots[n % kStages]; }
  __device__ __forceinline__ bool saving() const { return !V::kReplay && pass_.saved.units != nullptr; }

  /// Three warps share the strips of q and k. The last, which has fewer, also measures v.
  __device__ __forceinline__ void convert(int share) {
    for (int n = 0;; ++n) {
      Slot& slot = this->slot(n);
      slot.loaded.wait(n / kStages);
      const Role role = slot.task.role;
      if (role.stop) {
        slot.converted.arrive();
        break;
      }
      Inputs& inputs = shared_.inputs[n % kStages];
      constexpr int kFirst = V::kReplay ? kStrips : 0;
      constexpr int kShare = V::kReplay ? 4 : 6;
      const int first = kFirst + kShare * share;
      if (first < 2 * kStrips)
        convert_keys<V>(inputs.qk, first, std::min(first + kShare, 2 * kStrips), role.rows, pass_.in.l2norm,
                        slot.extremes);
      if (share == 2) {
        const float largest = measure_values<V>(inputs.v, role.value_rows());
        if (lane() == 0) slot.extremes.value = largest;
      }
      Backend::publish_tiles();
      slot.converted.arrive();
    }
    if (V::kReplay || share != 0) return;
    const Uncovered uncovered(pass_);
    uncovered.fill_rows(Backend::plain(arguments_.o), pass_.in.value_heads);
    uncovered.fill_exit_states();
  }

  /// Makes what does not depend on the state, ahead of the warpgroups that carry it.
  __device__ __forceinline__ void score() {
    for (int n = 0;; ++n) {
      Slot& slot = this->slot(n);
      slot.converted.wait(n / kStages);
      new_phase();
      if (slot.task.role.stop) return slot.scored.arrive();
      const auto& [q, k] = shared_.inputs[n % kStages].qk;
      Scores& scores = shared_.scores[n % 2];

      // A and G take turns, for want of registers.
      Block block;
      Backend::begin();
      row_products<V>(block, V::kReplay ? k : q, k);
      Backend::commit();
      Block decays = Decays(slot.gates).block();
      shared_.scores_free[n % 2].wait(n / 2 - 1);
      Backend::template wait<0>(block, decays);
      if constexpr (!V::kReplay) {
        Fragment attention = rounded<T>(block * decays);
        Backend::begin(attention);
        row_products<V>(block, k, k);
        Backend::commit();
        store<Backend>(scores.attention, attention);
        Backend::template wait<0>(block);
      }
      new_phase();
      block = block * decays;
      clear_diagonal(block, warp_ % 4);
      solve_coupling<V>(block, slot.gates.beta, scores.coupling, warp_ % 4);
      store<Backend>(scores.coupling, rounded<T>(block));
      Backend::publish_tiles();
      slot.scored.arrive();
    }
  }

  __device__ __forceinline__ void carry_state(int half) {
    State<V> state{};
    for (int n = 0;; ++n) {
      Slot& slot = this->slot(n);
      slot.scored.wait(n / kStages);
      new_phase();
      const Role role = slot.task.role;
      const Extremes extremes = slot.extremes;
      const float decay = slot.decay();
      uint4* const saved_state = V::kReplay ? nullptr : slot.task.saved_state;
      if (role.stop) return Backend::finish_stores();
      if (role.first) state.enter(slot, half, slot.lead);
      // The floor leaves room for the values themselves, which Y includes.
      const float weight = fmaxf(extremes.beta * extremes.length(kKeys), 1.0F / kChunk);
      state.choose_unit(extremes, extremes.value * weight, decay);
      advance(state, n, half, decay, saved_state);
      if (role.last) state.leave(slot.task.exit, half, 1);
      slot.done.arrive();
    }
  }

  /// One chunk. Every block here is transposed: its rows are values.
  __device__ __forceinline__ void advance(State<V>& state, int n, int half, float decay, uint4* saved_state) {
    Slot& slot = this->slot(n);
    const Gates& gates = slot.gates;
    Tile(&q)[2] = shared_.inputs[n % kStages].qk[kQueries];
    const Tile(&k)[2] = shared_.inputs[n % kStages].qk[kKeys];
    Tile& v = shared_.inputs[n % kStages].v[half];
    const Scores& scores = shared_.scores[n % 2];

    Block correction;
    Block output{};
    ColumnValues factors;
    // One half of the keys at a time, for want of registers.
    unrolled<2>([&](int h) {
      Fragment entering = rounded<T>(state.keys[h]);
      scale(state.keys[h], decay);
      Backend::begin(entering);
      Backend::template product<T>(correction, entering, transposed(k[h]), h > 0);
      if (!V::kReplay) Backend::template product<T>(output, entering, transposed(q[h]), h > 0);
      Backend::commit();
      if (saved_state != nullptr) save_state(saved_state, entering, half, h);
      if (h == 1) factors = gates.from_start.columns();
      Backend::template wait<0>(correction, output);
    });
    if (!V::kReplay) shared_.q_free.arrive();

    const Fragment values = chunked::load(transposed(v));
    scale_columns(correction, factors);
    if (!V::kReplay) scale_columns(output, factors);
    factors = gates.beta.columns();
    const float per_unit = per(state.unit);
    unrolled<kPairs>([&](int p) {
      set_pair(correction, p, unpack<typename V::Input>(values.x[p]) * per_unit - pair_of(correction, p));
    });
    Fragment weighted = rounded_columns<T>(correction, factors, -1);
    Backend::begin(correction, weighted);
    Backend::template add_product<T>(correction, weighted, transposed(scores.coupling));
    Backend::commit();
    Backend::template wait<0>(correction);

    if (saving()) {
      __syncwarp();
      store_transposed<Backend>(v, rounded<T>(correction));
    }
    scale_columns(correction, factors);
    Fragment written = rounded<T>(correction);
    Fragment update = rounded_columns<T>(correction, gates.to_end.columns());
    Backend::begin(output, written, update, state.keys[0], state.keys[1]);
    if (!V::kReplay) {
      Backend::template add_product<T>(output, written, transposed(scores.attention));
      Backend::commit();
    }
    unrolled<2>([&](int h) { Backend::template add_product<T>(state.keys[h], update, k[h]); });
    Backend::commit();
    if (!V::kReplay) {
      shared_.q_free.wait(n);
      if (thread() == 0) slot.unit = state.unit;
      Backend::template wait<1>(output);
      store_transposed<Backend>(q[half], rounded<typename V::Input>(output, pass_.in.scale * state.unit));
      Backend::publish_tiles();
    }
    Backend::template wait<0>(state.keys[0], state.keys[1]);
  }

  /// Each warp sends its own rows, so it waits for no other.
  __device__ __forceinline__ void save_state(uint4* to, const Fragment& state, int half, int key_half) {
    constexpr int kWarpCells = 16 * 8;
    if (key_half == 0) Backend::finish_stores();
    store<Backend>(shared_.state[half][key_half], state);
    if (key_half == 0) return;
    Backend::publish_tiles();
    __syncwarp();
    const int first = kWarpCells * (warp_ % 4);
    unrolled<2>([&](int h) {
      Backend::store_cells(to + (2 * half + h) * kTileCells + first, shared_.state[half][h].cells + first,
                           kWarpCells);
    });
  }

  const Arguments& arguments_;
  const Pass& pass_;
  Shared& shared_;
  int warp_;
};

}  // namespace gdncheck::kernels::cuda::chunked
