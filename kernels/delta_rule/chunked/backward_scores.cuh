#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"
#include "kernels/delta_rule/chunked/scores.cuh"

// The backward kernel's token-by-token matrices P, E and H, and with them dbeta and part of dg.
namespace gdncheck::kernels::cuda::chunked {

/// `flows` holds what flows from each token to each later one. For tokens 2 lane and 2 lane + 1, returns this
/// warp's share of the flows that start there, less those that end there.
__device__ __forceinline__ float2 net_outflow(const Block& flows) {
  float2 columns[kPairs / 2] = {};
  RowValues rows{};
  unrolled<kPairs>([&](int p) {
    const float2 flow = pair_of(flows, p);
    rows.x[p % 2] += flow.x + flow.y;
    columns[p / 2] = p % 2 == 0 ? flow : columns[p / 2] + flow;
  });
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
  const float total = row_totals(rows);
  const int holder = lane() % 4 * 8 + lane() / 4 % 2;
  const float2 arriving{__shfl_sync(kAllLanes, total, holder), __shfl_sync(kAllLanes, total, holder + 4)};
  return lane() / 8 == warp() ? columns[0] - arriving : columns[0];
}

template <class V>
class BackwardScores : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context::shared;

 public:
  __device__ __forceinline__ explicit BackwardScores(const Context& block) : Context(block) {}

  __device__ __forceinline__ void run() {
    for (int n = 0;; ++n) {
      BackwardSlot& slot = this->slot(n);
      slot.converted.wait(n / Context::kStages);
      if (slot.task.role.stop) return slot.scored.arrive();
      make_attention(n);
      if constexpr (!V::kReplay) {
        float2 outflow{};
#pragma unroll 1
        for (int which = kQueries; which <= kKeys; ++which) {
          const float2 more = make_pull(n, which);
          outflow = outflow * (slot.units.d_o * per(slot.units.gradient)) + more;
        }
        reinterpret_cast<float2*>(this->sums(n).crossing[warp()])[lane()] = outflow;
        store_flow_through_chunk(n);
        slot.done.arrive();
      }
    }
  }

 private:
  __device__ __forceinline__ void make_attention(int n) {
    new_phase();
    BackwardSlot& slot = this->slot(n);
    const auto& [q, k] = this->inputs(n).qk;
    Block attention;
    Backend::begin();
    row_products<V>(attention, q, k);
    Backend::commit();
    const Decays decays(slot.gates);
    Backend::template wait<0>(attention);

    Fragment weights;
    unrolled<kPairs>([&](int p) { weights.x[p] = pack<T>(pair_of(attention, p) * decays.at(p)); });
    shared.attention_free.wait(n - 1);
    store<Backend>(shared.attention, weights);
    Backend::publish_tiles();
    slot.scored.arrive();
  }

  /// Stores E = (dO Y^T) D beta and returns the net outflow of E A, or does so for H = -beta sl(X Y^T) D beta
  /// and G. The two share code, because the kernel's speed depends on fitting the instruction cache.
  __device__ __forceinline__ float2 make_pull(int n, int which) {
    BackwardSlot& slot = this->slot(n);
    auto& inputs = this->inputs(n);
    const bool of_keys = which == kKeys;
    (of_keys ? shared.solved : shared.history).wait(n);
    new_phase();
    Block pull;
    Block flows;
    Backend::begin();
    row_products<V>(pull, of_keys ? shared.solution : inputs.d_o, shared.corrections);
    row_products<V>(flows, inputs.qk[which], inputs.qk[kKeys]);
    Backend::commit();
    const Decays decays(slot.gates, /*with_diagonal=*/!of_keys);
    const RowValues row_factors = of_keys ? slot.gates.beta.rows() * -1 : RowValues{1, 1};
    Backend::template wait<0>(pull, flows);
    if (of_keys) store_beta_gradient(slot, diagonal_of(pull, this->warp_in_group));

    unrolled<kPairs>(
        [&](int p) { set_pair(pull, p, pair_of(pull, p) * decays.at(p) * row_factors.x[p % 2]); });
    scale_columns(pull, slot.gates.beta.columns());
    const float unit = agree_on_unit(pull, slot.largest_pulls[which]);
    if (thread() % kGroupThreads == 0) (of_keys ? slot.units.key_pull : slot.units.query_pull) = unit;
    shared.attention_spent.wait(n);
    store_pull(of_keys ? inputs.coupling : shared.attention, rounded<T>(pull, per(unit)),
               /*mirrored=*/of_keys);
    Backend::publish_tiles();
    (of_keys ? shared.key_pull : shared.query_pull).arrive();

    flows = flows * pull;
    clear_diagonal(flows, this->warp_in_group);
    return net_outflow(flows);
  }

  /// The sum of Z S is the trace of Z^T S.
  __device__ __forceinline__ void store_flow_through_chunk(int n) {
    Block products;
    Backend::begin();
    unrolled<4>([&](int i) {
      Backend::template product<T>(products, shared.gradient[i / 2][i % 2],
                                   transposed(shared.state[i / 2][i % 2]), i > 0);
    });
    Backend::commit();
    Backend::template wait<0>(products);
    shared.history_free.arrive();
    const RowValues diagonal = diagonal_of(products, this->warp_in_group);
    if (holds_diagonal())
      this->sums(n).through_chunk[8 * warp() + lane() / 4] = diagonal.x[0] + diagonal.x[1];
  }

  /// dbeta is the diagonal of X Y^T.
  __device__ __forceinline__ void store_beta_gradient(const BackwardSlot& slot, RowValues diagonal) {
    float* to = slot.d_beta + row_of(0);
    const int rows = holds_diagonal() ? slot.task.role.rows : 0;
    const float unit = slot.units.gradient * slot.unit;
    unrolled<2>([&](int r) {
      if (row_of(r) < rows) __stcg(to + 8 * r, diagonal.x[r] * unit);
    });
  }

  /// Stores a lower triangular matrix, plus its transpose if `mirrored`.
  __device__ __forceinline__ void store_pull(Tile& tile, Fragment lower, bool mirrored) {
    const int own = this->warp_in_group;
    const typename Backend::template SquareWriter<false> in_rows{tile, own, 0};
    const typename Backend::template SquareWriter<true> in_columns{tile, 0, own};
    unrolled<4>([&](int square) {
      std::uint32_t* corners = lower.x + 4 * square;
      if (mirrored && square == own) {
        corners[0] = add_pairs<T>(corners[0], transpose_matrix(corners[0]));
        corners[2] = transpose_matrix(corners[1]);
        corners[3] = add_pairs<T>(corners[3], transpose_matrix(corners[3]));
      }
      if (!mirrored || square <= own) in_rows.write(0, square, corners);
      if (mirrored && square < own) in_columns.write(square, 0, corners);
    });
  }

  static __device__ __forceinline__ float agree_on_unit(const Block& block, Largest<4>& largest) {
    if (!V::kScaled) return 1;
    // The floor keeps sums that are carried in this unit finite.
    largest.offer(fmaxf(largest_magnitude(block), 0x1p-16F));
    sync_score_group();
    return unit_for(largest.get());
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
