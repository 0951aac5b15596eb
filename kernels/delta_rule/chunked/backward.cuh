#pragma once

#include "kernels/delta_rule/chunked/backward_inputs.cuh"
#include "kernels/delta_rule/chunked/backward_keys.cuh"
#include "kernels/delta_rule/chunked/backward_scores.cuh"
#include "kernels/delta_rule/chunked/state.cuh"

// The backward kernel: who does what, and the recurrence of the state's gradient.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
class Backward : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context::pass, Context::shared, Context::kStages;

 public:
  using Arguments = BackwardArguments<Backend>;
  using Shared = typename Context::Shared;

  static __device__ __forceinline__ void run(const Arguments& arguments) {
    const int warp = uniform_warp();
    Backward block(Context{arguments, arguments.pass, dynamic_shared<Shared>(), warp % 4});
    if (threadIdx.x == 0) block.init_barriers();
    __syncthreads();

    if (warp / 4 == kInputGroup) {
      Backend::template set_registers<64>();
      BackwardInputs<V>(block).run();
    } else if (warp / 4 == kScoreGroup) {
      Backend::template set_registers<112>();
      BackwardScores<V>(block).run();
    } else {
      Backend::template set_registers<168>();
      block.carry_gradient(warp / 4);
    }
  }

 private:
  __device__ __forceinline__ explicit Backward(const Context& block) : Context(block) {}

  __device__ __forceinline__ void init_barriers() {
    constexpr int kComputing = kStateThreads + kGroupThreads;
    constexpr int kStoringValues = 64;
    for (Slot& slot : shared.slots) slot.init(V::kReplay ? kStateThreads : kComputing + kStoringValues);
    shared.history.init(32);
    shared.turn.init(32);
    shared.attention_spent.init(kStateThreads);
    shared.solved.init(kStateThreads);
    shared.query_pull.init(kGroupThreads);
    shared.key_pull.init(kGroupThreads);
    shared.history_free.init(kComputing);
    shared.solution_free.init(kStoringValues);
    shared.attention_free.init(kStateThreads);
    Backend::publish_tiles();
  }

  __device__ __forceinline__ void carry_gradient(int half) {
    State<V> gradient{};
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.scored.wait(n / kStages);
      new_phase();
      const Role role = slot.task.role;
      const Extremes extremes = slot.extremes;
      const float decay = slot.decay();
      const float d_o_unit = slot.units.d_o;
      if (role.stop) return;
      if (role.first) gradient.enter(slot, half, 1);
      const float weight = fabsf(pass.in.scale) * fmaxf(extremes.length(kQueries), 1.0F / kChunk);
      gradient.choose_unit(extremes, extremes.value * weight, decay);
      if (thread() == 0) slot.units.gradient = gradient.unit;

      const KeyGradients<V> key_gradients(*this, n, half, role);
      Block d_queries;
      Updates updates = solve(gradient, n, half, decay, relative_unit(d_o_unit, gradient.unit));
      const auto& [q, k] = this->inputs(n).qk;
      Backend::begin(updates.by_query, updates.by_key, gradient.keys[0], gradient.keys[1]);
      if (!V::kReplay) key_gradients.through_state(d_queries, this->inputs(n).d_o, shared.state);
      if (!V::kReplay) Backend::commit();
      unrolled<2>([&](int h) {
        Backend::template add_product<T>(gradient.keys[h], updates.by_query, q[h]);
        Backend::template add_product<T>(gradient.keys[h], updates.by_key, k[h]);
      });
      Backend::commit();
      if constexpr (V::kReplay) {
        Backend::template wait<0>(gradient.keys[0], gradient.keys[1]);
      } else {
        key_gradients.run(d_queries, gradient.keys);
      }
      if (role.last) gradient.leave(slot.task.exit, half, slot.lead);
      slot.done.arrive();
    }
  }

  /// What Q and K are multiplied by, to step Z back over a chunk.
  struct Updates {
    Fragment by_query;  // a dO
    Fragment by_key;    // -a beta X
  };

  /// Stores Z and X, and decays Z. Every block here is transposed: its rows are values.
  __device__ __forceinline__ Updates solve(State<V>& gradient, int n, int half, float decay, float d_o_unit) {
    const Gates& gates = this->slot(n).gates;
    const auto& inputs = this->inputs(n);
    Block solution;
    Fragment leaving[2] = {rounded<T>(gradient.keys[0]), rounded<T>(gradient.keys[1])};
    unrolled<2>([&](int h) { scale(gradient.keys[h], decay); });
    Backend::begin(leaving[0], leaving[1], gradient.keys[0], gradient.keys[1]);
    row_products<V>(solution, leaving, inputs.qk[kKeys]);
    Backend::commit();
    if constexpr (!V::kReplay) {
      shared.history.wait(n);
      unrolled<2>([&](int h) { store<Backend>(shared.gradient[half][h], leaving[h]); });
    }
    Backend::template wait<0>(solution);

    scale_columns(solution, gates.to_end.columns() * reciprocal(d_o_unit));
    Backend::begin(solution);
    Backend::template add_product<T>(solution, transposed(inputs.d_o[half]), shared.attention);
    Backend::commit();
    ColumnValues factors = gates.beta.columns();
    Backend::template wait<0>(solution);
    (V::kReplay ? shared.attention_free : shared.attention_spent).arrive();
    new_phase();

    scale(solution, d_o_unit);
    Fragment weighted = rounded_columns<T>(solution, factors, -1);
    Backend::begin(solution, weighted);
    Backend::template add_product<T>(solution, weighted, inputs.coupling);
    Backend::commit();
    if (!V::kReplay) shared.solution_free.wait(n - 1);
    factors = gates.erased.columns();
    Backend::template wait<0>(solution);

    if (!V::kReplay) store_transposed<Backend>(shared.solution[half], rounded<T>(solution));
    Updates updates{load(transposed(inputs.d_o[half])), rounded_columns<T>(solution, factors)};
    factors = gates.from_start.columns() * d_o_unit;
    unrolled<kPairs>([&](int p) {
      std::uint32_t& pair = updates.by_query.x[p];
      // In fp16 a second rounding costs next to nothing.
      pair =
          V::kScaled ? multiply_pairs<T>(pair, pack<T>(factors[p])) : pack<T>(unpack<T>(pair) * factors[p]);
    });
    if constexpr (!V::kReplay) {
      Backend::publish_tiles();
      shared.solved.arrive();
    }
    return updates;
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
