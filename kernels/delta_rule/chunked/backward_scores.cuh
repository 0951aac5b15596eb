#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"
#include "kernels/delta_rule/chunked/prepare.cuh"

// The backward kernel's token-by-token matrices P, E and H, and with them dv, dbeta and part of dg.
namespace gdncheck::kernels::cuda::chunked {

/// Row and column sums of W, which holds what flows from each token to each later one.
struct Crossings {
  RowValues rows;
  float2 columns[kPairs / 2];

  __device__ __forceinline__ void add(int pair, float2 flow) {
    rows.x[pair % 2] += flow.x + flow.y;
    columns[pair / 2] = columns[pair / 2] + flow;
  }

  __device__ __forceinline__ void scale(float factor) {
    for (float& sum : rows.x) sum *= factor;
    for (float2& sum : columns) sum = sum * factor;
  }

  /// Writes this warp's column sums less its row sums.
  __device__ __forceinline__ void store(float (&to)[kChunk]) {
    // In each round a lane gives away half of its columns, and gets another lane's share of the rest.
    unrolled<3>([&](int round) {
      const int kept = 4 >> round;
      const bool upper = (lane() & 4 * kept) != 0;
      unrolled<4>([&](int i) {
        if (i >= kept) return;
        const float2 given = upper ? columns[i] : columns[i + kept];
        const float2 got{__shfl_xor_sync(kAllLanes, given.x, 4 * kept),
                         __shfl_xor_sync(kAllLanes, given.y, 4 * kept)};
        columns[i] = (upper ? columns[i + kept] : columns[i]) + got;
      });
    });
    // A lane now has columns 2 lane and 2 lane + 1, and fetches the totals of the same rows.
    const float totals[2] = {row_total(rows.x[0]), row_total(rows.x[1])};
    const float offered = lane() % 2 == 0 ? totals[0] : totals[1];
    const int holder = lane() % 4 * 8 + lane() / 4 % 2;
    const float2 arriving{__shfl_sync(kAllLanes, offered, holder),
                          __shfl_sync(kAllLanes, offered, holder + 4)};
    reinterpret_cast<float2*>(to)[lane()] = lane() / 8 == warp() ? columns[0] - arriving : columns[0];
  }
};

template <class V>
class BackwardScores {
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context = BackwardBlock<V>;

 public:
  __device__ __forceinline__ explicit BackwardScores(const Context& block) : block_(block) {}

  __device__ __forceinline__ void run() {
    for (int n = 0;; ++n) {
      BackwardSlot& slot = block_.slot(n);
      slot.loaded.wait(n / Context::kStages);
      if (slot.task.stop) {
        slot.prepared.arrive();
        return slot.done.arrive();
      }
      prepare_inputs(slot, block_.inputs(n));
      const Block attention = make_attention(n);
      if constexpr (!V::kReplay) {
        Crossings crossings{};
        make_query_pull(n, attention, crossings);
        make_key_pull(n, crossings);
        store_value_gradient(slot);
        slot.done.arrive();
      }
    }
  }

 private:
  __device__ __forceinline__ void prepare_inputs(BackwardSlot& slot, typename Context::Inputs& inputs) {
    const DeltaRuleInputs& in = block_.pass.in;
    const RowNorm query = prepare_keys<V>(inputs.q, slot.task.rows, in.l2norm);
    const RowNorm key = prepare_keys<V>(inputs.k, slot.task.rows, in.l2norm);
    slot.l2norm_factors[HalfRow::half()][HalfRow::row()] =
        HalfRow::half() == kQueries ? query.factor : key.factor;
    if constexpr (V::kScaled) {
      const float largest =
          HalfRow::read(inputs.d_o, slot.task.value_rows()).template largest_magnitude<typename V::Input>();
      slot.largest_d_o.offer(largest);
      slot.extremes.step.offer(fabsf(in.scale) * largest * fmaxf(query.length, 1.0F / kChunk));
      offer_reach(slot, key);
    } else if (HalfRow::row() >= slot.task.value_rows()) {
      HalfRow{}.write(inputs.d_o);
    }
    Backend::publish_tiles();
    sync_warpgroup(kScoreGroup);
  }

  /// Stores P, and returns A.
  __device__ __forceinline__ Block make_attention(int n) {
    BackwardSlot& slot = block_.slot(n);
    auto& inputs = block_.inputs(n);
    Block attention;
    Backend::begin();
    start_row_products<V>(attention, inputs.q, inputs.k);
    Backend::commit();
    float unit = 1;
    if constexpr (V::kScaled) {
      // dO sits low in the range, which keeps its unit within a small factor of the unit of Z.
      unit = unit_for<4>(slot.largest_d_o.get());
      HalfRow own = HalfRow::read(inputs.d_o, slot.task.value_rows());
      own.convert<typename V::Input, T>(per(unit));
      own.write(inputs.d_o);
    }
    if (threadIdx.x % kGroupThreads == 0) slot.units.d_o = unit * block_.pass.in.scale;
    Backend::template wait<0>(attention);

    const RowValues levels = row_values(slot.gates.level);
    Fragment weights;
    unrolled<kPairs>(
        [&](int p) { weights.x[p] = pack<T>(pair_of(attention, p) * decays(slot.gates, levels, p)); });
    block_.shared.attention_free.wait(n - 1);
    Backend::store(block_.shared.attention, weights);
    Backend::publish_tiles();
    slot.prepared.arrive();
    return attention;
  }

  /// E = (dO Y^T) D beta.
  __device__ __forceinline__ void make_query_pull(int n, const Block& attention, Crossings& crossings) {
    BackwardSlot& slot = block_.slot(n);
    slot.prepared.wait(n / Context::kStages);
    block_.shared.history.wait(n);
    Block pull;
    Backend::begin();
    start_row_products<V>(pull, block_.inputs(n).d_o, block_.shared.corrections);
    Backend::commit();
    Backend::template wait<0>(pull);

    const RowValues levels = row_values(slot.gates.level);
    unrolled<kPairs>([&](int p) {
      set_pair(pull, p, pair_of(pull, p) * decays(slot.gates, levels, p) * column_values(slot.gates.beta, p));
      crossings.add(p, off_diagonal(pair_of(pull, p), p) * pair_of(attention, p));
    });
    const Fragment operand = rounded<T>(pull, measure(pull, slot.largest_query_pull, slot.units.query_pull));
    block_.shared.solved.wait(n);
    Backend::store(block_.shared.attention, operand);
    Backend::publish_tiles();
    block_.shared.query_pull.arrive();
  }

  /// H = -beta sl(X Y^T) D beta.
  __device__ __forceinline__ void make_key_pull(int n, Crossings& crossings) {
    BackwardSlot& slot = block_.slot(n);
    auto& inputs = block_.inputs(n);
    Block pull;
    Block gram;
    Backend::begin();
    start_row_products<V>(pull, block_.shared.solution, block_.shared.corrections);
    start_row_products<V>(gram, inputs.k, inputs.k);
    Backend::commit();
    crossings.scale(slot.units.d_o * per(slot.units.gradient));
    Backend::template wait<0>(pull, gram);
    block_.shared.history_free.arrive();

    const float unit = slot.units.gradient * slot.units.history;
    store_beta_gradient(slot.task, pull, unit);
    const RowValues levels = row_values(slot.gates.level);
    const RowValues beta = row_values(slot.gates.beta);
    unrolled<kPairs>([&](int p) {
      const float2 weight =
          off_diagonal(decays(slot.gates, levels, p), p) * column_values(slot.gates.beta, p);
      set_pair(pull, p, pair_of(pull, p) * weight * -beta.x[p % 2]);
      crossings.add(p, pair_of(pull, p) * pair_of(gram, p));
    });
    Backend::store(inputs.coupling,
                   rounded<T>(pull, measure(pull, slot.largest_key_pull, slot.units.key_pull)));
    Backend::publish_tiles();
    block_.shared.key_pull.arrive();
    crossings.store(block_.sums(n).crossing[warp()]);
  }

  /// Sets `unit` from the block's largest element, and returns its reciprocal.
  static __device__ __forceinline__ float measure(const Block& block, Largest<4>& largest, float& unit) {
    float chosen = 1;
    if constexpr (V::kScaled) {
      // The floor keeps sums that are carried in this unit finite.
      largest.offer(fmaxf(largest_magnitude(block), 0x1p-16F));
      sync_warpgroup(kScoreGroup);
      chosen = unit_for(largest.get());
    }
    if (threadIdx.x % kGroupThreads == 0) unit = chosen;
    return per(chosen);
  }

  /// dbeta is the diagonal of X Y^T.
  __device__ __forceinline__ void store_beta_gradient(const Task& task, const Block& products, float unit) {
    float* to = block_.arguments.scratch.d_beta + SavedChunk{block_.pass, task}.row();
    const RowValues diagonal = diagonal_of(products);
    unrolled<2>([&](int r) {
      if (holds_diagonal() && row_of(r) < task.rows) to[row_of(r)] = diagonal.x[r] * unit;
    });
  }

  /// dV = beta X.
  __device__ __forceinline__ void store_value_gradient(const BackwardSlot& slot) {
    const HeadRows& dv = block_.arguments.dv;
    const int index = lane() % 16;
    const int first_row = 2 * warp() + lane() / 16;
    const int rows = 8 * index < dv.width ? slot.task.rows : 0;
    const float unit = slot.units.gradient;
    uint4* to = dv.cell(slot.task.token + first_row, slot.task.head, index);
    unrolled<8>([&](int i) {
      const int row = first_row + 8 * i;
      const auto cell = bits_as<Cell>(block_.shared.solution[index / 8].cell(row, index % 8));
      const Cell result = converted<T, typename V::Input>(cell, slot.gates.beta[row] * unit);
      if (row < rows) to[i * dv.stride] = bits_as<uint4>(result);
    });
  }

  const Context& block_;
};

}  // namespace gdncheck::kernels::cuda::chunked
