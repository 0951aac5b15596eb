#pragma once

#include "kernels/delta_rule/chunked/forward_inputs.cuh"
#include "kernels/delta_rule/chunked/forward_scores.cuh"
#include "kernels/delta_rule/chunked/state.cuh"

// The forward kernel's recurrence of the state, and its output.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
struct Forward : ForwardBlock<V> {
  using Context = ForwardBlock<V>;
  using Inputs = ForwardInputs<V>;
  using Scores = ForwardScores<V>;
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context::pass, Context::shared;
  static constexpr int kStateRegisters = 176;
  static constexpr int kInputRegisters = 64;

  __device__ __forceinline__ void carry_state(int half) const {
    State<V> state{};
    for (int n = 0;; ++n) {
      Slot& slot = this->slot(n);
      slot.scored.wait(round_of<Context::kStages>(n));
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

 private:
  /// One chunk. Every block here is transposed: its rows are values.
  __device__ __forceinline__ void advance(State<V>& state, int n, int half, float decay,
                                          uint4* saved_state) const {
    Slot& slot = this->slot(n);
    const Gates& gates = slot.gates;
    auto& [q, k] = this->inputs(n).qk;
    Tile& v = this->inputs(n).v[half];
    const auto& scores = this->scores(n);

    Block correction;
    Block output{};
    Fragment values;
    // One half of the keys at a time, for want of registers.
    unrolled<2>([&](int h) {
      Fragment entering = rounded<T>(state.keys[h]);
      Backend::begin(entering);
      Backend::template product<T>(correction, entering, transposed(k[h]), h > 0);
      if (!V::kReplay) Backend::template product<T>(output, entering, transposed(q[h]), h > 0);
      Backend::commit();
      if (saved_state != nullptr) save_state(saved_state, entering, half, h);
      scale(state.keys[h], decay);
      if (h == 1) values = load(transposed(v));
      Backend::template wait<0>(correction, output);
    });
    if (!V::kReplay && !V::kInMixer) shared.q_free.arrive();

    const ColumnValues from_start = gates.from_start.columns();
    const float per_unit = per(state.unit);
    unrolled<kPairs>([&](int p) {
      set_pair(
          correction, p,
          unpack_scaled<typename V::Input>(values.x[p], per_unit) - pair_of(correction, p) * from_start[p]);
    });
    Fragment weighted = gates.minus_beta.template applied_to<T>(correction);
    Backend::begin(correction, weighted);
    Backend::template add_product<T>(correction, weighted, transposed(scores.coupling));
    Backend::commit();
    if (!V::kReplay) scale_columns(output, from_start);
    const ColumnValues beta = gates.beta.columns();
    Backend::template wait<0>(correction);

    if (this->saving()) {
      __syncwarp();
      store_transposed<Backend>(v, rounded<T>(correction));
    }
    scale_columns(correction, beta);
    Fragment written = rounded<T>(correction);
    Fragment update = gates.into_state.template applied_to<T>(correction);
    Backend::begin(output, written, update, state.keys[0], state.keys[1]);
    if (!V::kReplay) {
      Backend::template add_product<T>(output, written, transposed(scores.attention));
      Backend::commit();
    }
    Backend::template add_wide_product<T>(state.keys, update, k);
    Backend::commit();
    if (!V::kReplay) {
      V::kInMixer ? shared.output_free.wait(n - 1) : shared.q_free.wait(n);
      if (!V::kInMixer && thread() == 0) slot.unit = state.unit;
      Backend::template wait<1>(output);
      store_transposed<Backend>(this->output(n)[half],
                                rounded<typename V::Input>(output, pass.in.scale * state.unit));
      Backend::publish_tiles();
    }
    Backend::template wait<0>(state.keys[0], state.keys[1]);
  }

  /// Each warp sends its own rows, so it waits for no other.
  __device__ __forceinline__ void save_state(uint4* to, const Fragment& state, int half, int key_half) const {
    constexpr int kWarpCells = 16 * 8;
    if (key_half == 0) Backend::finish_stores();
    store<Backend>(shared.state[half][key_half], state);
    if (key_half == 0) return;
    Backend::publish_tiles();
    __syncwarp();
    const int first = kWarpCells * this->warp_in_group;
    unrolled<2>([&](int h) {
      Backend::store_cells(to + (2 * half + h) * kTileCells + first, shared.state[half][h].cells + first,
                           kWarpCells);
    });
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
