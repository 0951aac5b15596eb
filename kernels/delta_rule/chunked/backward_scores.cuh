#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"
#include "kernels/delta_rule/chunked/convert.cuh"
#include "kernels/delta_rule/chunked/scores.cuh"

// The backward kernel's token-by-token matrices P, E and H, and with them dbeta and part of dg.
namespace gdncheck::kernels::cuda::chunked {

template <int kCount>
struct ColumnSums {
  float2 pairs[kCount];
};

/// A lane gives away half of its columns, and gets another lane's share of the rest.
template <int kKept>
__device__ __forceinline__ ColumnSums<kKept> halved(const ColumnSums<2 * kKept>& sums) {
  const bool upper = (lane() & 4 * kKept) != 0;
  const auto exchange = [&](float low, float high) {
    return (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, 4 * kKept);
  };
  ColumnSums<kKept> kept;
  unrolled<kKept>([&](int i) {
    kept.pairs[i] = {exchange(sums.pairs[i].x, sums.pairs[i + kKept].x),
                     exchange(sums.pairs[i].y, sums.pairs[i + kKept].y)};
  });
  return kept;
}

/// Element (i, j) of a times b flows from token j to token i. For tokens 2 lane and 2 lane + 1, returns this
/// warp's share of the flows that start there, less those that end there.
template <class T>
__device__ __forceinline__ float2 net_outflow(const Block& a, const Fragment& b) {
  ColumnSums<kPairs / 2> columns{};
  RowValues rows[2] = {};
  unrolled<kPairs>([&](int p) {
    const float2 factors = unpack<T>(b.x[p]);
    add_dot(rows[p / 2 % 2].x[p % 2], pair_of(a, p), factors);
    const float2 flow = pair_of(a, p) * factors;
    columns.pairs[p / 2] = p % 2 == 0 ? flow : columns.pairs[p / 2] + flow;
  });
  const float2 own = halved<1>(halved<2>(halved<4>(columns))).pairs[0];
  const float total = row_totals(rows[0] + rows[1]);
  const int holder = lane() % 4 * 8 + lane() / 4 % 2;
  const float2 arriving{__shfl_sync(kAllLanes, total, holder), __shfl_sync(kAllLanes, total, holder + 4)};
  return lane() / 8 == warp() ? own - arriving : own;
}

/// One block holds two triangular matrices: below its diagonal G or H, and elsewhere A or E, transposed.
template <class V>
struct BackwardScores : BackwardBlock<V> {
  using Context = BackwardBlock<V>;
  using Backend = typename V::Backend;
  using T = typename V::Operand;
  using Context::shared;

  __device__ __forceinline__ bool step(int n) const {
    BackwardSlot& slot = this->slot(n);
    if constexpr (Context::kScoreWarpsConvertQueries) convert_queries(n);
    slot.converted.wait(round_of<Context::kStages>(n));
    if (slot.task.role.stop) {
      slot.scored.arrive();
      return false;
    }
    Block pulls;
    const Fragment overlaps = make_attention(n, pulls);
    if constexpr (!V::kReplay) {
      start_pulls(n, pulls);
      const float unit = finish_pulls(n, pulls);
      reinterpret_cast<float2*>(this->sums(n).crossing[warp()])[lane()] =
          net_outflow<T>(pulls, overlaps) * unit;
      store_flow_through_chunk(n);
      slot.done.arrive();
    }
    return true;
  }

 private:
  __device__ __forceinline__ void convert_queries(int n) const {
    BackwardSlot& slot = this->slot(n);
    slot.loaded.wait(round_of<Context::kStages>(n));
    const Role role = slot.task.role;
    if (role.stop) return;
    const int first = kStrips / 4 * this->warp_in_group;
    convert_keys<V>(this->inputs(n).qk, first, first + kStrips / 4, role.rows, this->pass.in.l2norm,
                    slot.extremes);
    Backend::publish_tiles();
    sync_score_group();
  }

  /// Stores P and makes D. Returns G and -A without the diagonal, whose signs say which way their flows go.
  __device__ __forceinline__ Fragment make_attention(int n, Block& decays) const {
    new_phase();
    BackwardSlot& slot = this->slot(n);
    const auto& [q, k] = this->inputs(n).qk;
    Fragment overlaps{};
    if constexpr (!V::kReplay) {
      Block of_keys;
      Backend::begin();
      row_products<V>(of_keys, k, k);
      Backend::commit();
      Backend::template wait<0>(of_keys);
      overlaps = rounded<T>(of_keys);
      settle(overlaps);
    }
    Block block;
    Backend::begin();
    row_products<V>(block, k, q);
    Backend::commit();
    decays = decays_of</*kMirrored=*/true>(slot.gates);
    Backend::template wait<0>(block, decays);

    const Diagonal diagonal;
    Fragment attention = rounded<T>(block * decays);
    const Fragment reads = rounded<T>(block);
    constexpr std::uint32_t kSigns = 0x80008000;
    unrolled<kPairs>([&](int p) {
      attention.x[p] &= ~diagonal.bits_below(p);
      overlaps.x[p] =
          (overlaps.x[p] & diagonal.bits_below(p)) | ((reads.x[p] ^ kSigns) & diagonal.bits_above(p));
    });
    if (!V::kReplay) settle(overlaps);
    shared.attention_free.wait(n - 1);
    store<Backend>(shared.attention, attention);
    Backend::publish_tiles();
    slot.scored.arrive();
    return overlaps;
  }

  /// Multiplies D by Y dO^T above the diagonal, and by -beta below it.
  __device__ __forceinline__ void start_pulls(int n, Block& pulls) const {
    const BackwardSlot& slot = this->slot(n);
    shared.history.wait(n);
    new_phase();
    Block product;
    Backend::begin();
    row_products<V>(product, shared.tiles.corrections, this->inputs(n).d_o);
    Backend::commit();
    shared.attention_spent.wait(n);
    const float d_o_unit = slot.units.d_o_in_gradient();
    Backend::template wait<0>(product);
    const ColumnValues beta = slot.gates.beta.columns();
    const Diagonal diagonal;
    unrolled<2 * kPairs>([&](int i) {
      pulls.x[i] *=
          diagonal.below(i) ? -(i % 2 == 0 ? beta[i / 2].x : beta[i / 2].y) : product.x[i] * d_o_unit;
    });
    pin(pulls);
  }

  /// Completes and stores E and H. Returns their unit.
  __device__ __forceinline__ float finish_pulls(int n, Block& pulls) const {
    BackwardSlot& slot = this->slot(n);
    const RowValues beta = slot.gates.beta.rows();
    const float products_unit = slot.units.gradient * slot.unit;
    shared.solved.wait(n);
    new_phase();
    Block product;
    Backend::begin();
    row_products<V>(product, shared.tiles.solution, shared.tiles.corrections);
    Backend::commit();
    const Diagonal diagonal;
    Backend::template wait<0>(product);
    const RowValues d_beta = diagonal_of(product, this->warp_in_group) * products_unit;
    unrolled<2 * kPairs>([&](int i) {
      if (diagonal.below(i)) pulls.x[i] *= product.x[i];
    });

    const float own_unit = agree_on_unit(pulls, beta, slot.largest_pull);
    const float unit = products_unit * own_unit;
    if (thread() % kGroupThreads == 0) slot.units.pulls = unit;
    scale_rows(pulls, beta * per(own_unit));
    Fragment below = rounded<T>(pulls);
    Fragment rest;
    unrolled<kPairs>([&](int p) {
      rest.x[p] = below.x[p] & ~diagonal.bits_below(p);
      below.x[p] &= diagonal.bits_below(p);
    });
    store<Backend>(shared.attention, rest);
    store_mirrored(this->inputs(n).coupling, below);
    Backend::publish_tiles();
    shared.pulled.arrive();
    store_beta_gradient(slot, d_beta);
    return unit;
  }

  /// The sum of Z S is the trace of Z^T S.
  __device__ __forceinline__ void store_flow_through_chunk(int n) const {
    Block products{};
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      Backend::begin(products);
      unrolled<2>([&](int h) {
        Backend::template add_product<T>(products, shared.tiles.gradient[half][h],
                                         transposed(shared.tiles.state[half][h]));
      });
      Backend::commit();
    }
    Backend::template wait<0>(products);
    shared.history_free.arrive();
    const RowValues diagonal = diagonal_of(products, this->warp_in_group);
    if (holds_diagonal())
      this->sums(n).through_chunk[8 * warp() + lane() / 4] = diagonal.x[0] + diagonal.x[1];
  }

  /// dbeta is the diagonal of X Y^T.
  static __device__ __forceinline__ void store_beta_gradient(const BackwardSlot& slot, RowValues diagonal) {
    float* to = slot.d_beta + row_of(0);
    const int rows = holds_diagonal() ? slot.task.role.rows : 0;
    unrolled<2>([&](int r) {
      if (row_of(r) < rows) __stcg(to + 8 * r, diagonal.x[r]);
    });
  }

  /// Stores a strictly lower triangular matrix plus its transpose.
  __device__ __forceinline__ void store_mirrored(Tile& tile, const Fragment& lower) const {
    const int own = this->warp_in_group;
    const typename Backend::template SquareWriter<false> in_rows{tile, steady_warp(), 0};
    const typename Backend::template SquareWriter<true> in_columns{tile, 0, steady_warp()};
    unrolled<4>([&](int square) {
      if (square <= own) in_rows.write(0, square, lower.x + 4 * square);
      if (square < own) in_columns.write(square, 0, lower.x + 4 * square);
    });
    __syncwarp();
    std::uint32_t diagonal[4];
    load_matrices<false>(diagonal, Squares<false>(tile, own, own).at(0, 0));
    diagonal[2] = transpose_matrix(diagonal[1]);
    unrolled<2>([&](int i) { diagonal[3 * i] |= transpose_matrix(diagonal[3 * i]); });
    __syncwarp();
    typename Backend::template SquareWriter<false>{tile, own, own}.write(0, 0, diagonal);
  }

  /// For `block` with its rows multiplied by `factors`.
  static __device__ __forceinline__ float agree_on_unit(const Block& block, RowValues factors,
                                                        Largest<4>& largest) {
    if (!V::kScaled) return 1;
    const RowValues own = largest_in_rows(block) * factors;
    largest.offer(fmaxf(fabsf(own.x[0]), fabsf(own.x[1])));
    sync_score_group();
    return unit_for(largest.get());
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
