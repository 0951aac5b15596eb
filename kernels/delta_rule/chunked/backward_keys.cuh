#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"

// dq and dk of one chunk, and the state's part of dg. Each state warpgroup takes half of the keys.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
class KeyGradients {
  using Backend = typename V::Backend;
  using T = typename V::Operand;

 public:
  __device__ __forceinline__ KeyGradients(const BackwardBlock<V>& block, int n, int half)
      : block_(block),
        shared_(block.shared),
        slot_(block.slot(n)),
        inputs_(block.inputs(n)),
        n_(n),
        half_(half) {}

  /// dQ = a dO S^T + E K.
  __device__ __forceinline__ void queries() {
    Block sum;
    Backend::begin();
    start_through_state(sum, inputs_.d_o, shared_.state);
    Backend::commit();
    const Block earlier = earlier_heads(kQueries);
    Backend::template wait<0>(sum);

    const RowValues from_start = row_values(slot_.gates.from_start);
    from_state_ =
        row_dots<T>(sum, load(inputs_.q[half_])) * from_start * (slot_.units.d_o * per(slot_.units.gradient));
    shared_.query_pull.wait(n_);
    scale_rows(sum, from_start * per(slot_.units.query_pull));
    Backend::begin(sum);
    Backend::template add_product<T>(sum, shared_.attention, inputs_.k[half_]);
    Backend::commit();
    Backend::template wait<0>(sum);
    finish(kQueries, sum, slot_.units.d_o * slot_.units.history * slot_.units.query_pull, earlier);
  }

  /// dK = -a beta X S^T + r beta Y Z^T + E^T Q + (H + H^T) K.
  __device__ __forceinline__ void keys() {
    const Units& units = slot_.units;
    Block sum;
    Block term;
    Backend::begin();
    start_through_state(sum, shared_.solution, shared_.state);
    start_through_state(term, shared_.corrections, shared_.gradient);
    Backend::commit();
    store_flow_through_chunk();
    Backend::template wait<0>(sum, term);
    shared_.history_free.arrive();

    const RowValues reading = row_values(slot_.gates.update);
    const RowValues writing = row_values(slot_.gates.to_end) * row_values(slot_.gates.beta);
    const Fragment keys = load(inputs_.k[half_]);
    ChunkSums& sums = block_.sums(n_);
    store_row_totals(sums.from_state[half_], from_state_ + row_dots<T>(sum, keys) * reading);
    store_row_totals(sums.into_state[half_], row_dots<T>(term, keys) * writing);
    unrolled<kPairs>([&](int p) {
      set_pair(sum, p, pair_of(sum, p) * reading.x[p % 2] + pair_of(term, p) * writing.x[p % 2]);
    });

    Backend::begin();
    Backend::template product<T>(term, transposed(shared_.attention), inputs_.q[half_]);
    Backend::commit();
    shared_.key_pull.wait(n_);
    const float per_pull = per(units.key_pull);
    const float term_unit = units.d_o * per(units.gradient) * units.query_pull * per_pull;
    scale(sum, per_pull);
    Backend::template wait<0>(term);
    shared_.attention_free.arrive();
    unrolled<2 * kPairs>([&](int i) { sum.x[i] += term.x[i] * term_unit; });

    Backend::begin(sum);
    Backend::template add_product<T>(sum, inputs_.coupling, inputs_.k[half_]);
    Backend::template add_product<T>(sum, transposed(inputs_.coupling), inputs_.k[half_]);
    Backend::commit();
    const Block earlier = earlier_heads(kKeys);
    Backend::template wait<0>(sum);
    finish(kKeys, sum, units.gradient * units.history * units.key_pull, earlier);
  }

 private:
  __device__ __forceinline__ void start_through_state(Block& result, const Tile (&rows)[2],
                                                      const Tile (&state)[2][2]) {
    Backend::template product<T>(result, rows[0], state[0][half_]);
    Backend::template add_product<T>(result, rows[1], state[1][half_]);
  }

  /// The sum of Z S, as the trace of a product over the warp's rows of both.
  __device__ __forceinline__ void store_flow_through_chunk() {
    float square[8] = {};
    unrolled<8>([&](int i) {
      std::uint32_t left[4];
      load_matrices<false>(left, shared_.gradient[half_][i / 4].template square<false>(warp(), i % 4));
      add_square<T>(square, left, transposed(shared_.state[half_][i / 4]), i % 4, warp());
    });
    const float own = lane() / 4 % 2 == 0 ? square[0] + square[6] : square[1] + square[7];
    const float trace = warp_total(holds_diagonal() ? own : 0);
    if (lane() == 0) block_.sums(n_).through_chunk[4 * half_ + warp()] = trace;
  }

  /// The thread's first float4 of one row of group sums. Its others follow at steps of 4.
  __device__ __forceinline__ float4* group_sums(int which, int row) const {
    const std::int64_t token = slot_.task.key_head * block_.pass.in.packing.tokens + slot_.task.token + row;
    float* own = block_.arguments.scratch.group_sums + ((2 * token + which) * 2 + half_) * kChunk;
    return reinterpret_cast<float4*>(own) + lane() % 4;
  }

  __device__ __forceinline__ Block earlier_heads(int which) const {
    Block sum{};
    const int rows = block_.opens_group(slot_.task) ? 0 : slot_.task.rows;
    unrolled<2>([&](int r) {
      if (row_of(r) >= rows) return;
      const float4* from = group_sums(which, row_of(r));
      unrolled<4>([&](int i) {
        const float4 four = __ldcg(from + 4 * i);
        set_pair(sum, 4 * i + r, {four.x, four.y});
        set_pair(sum, 4 * i + 2 + r, {four.z, four.w});
      });
    });
    return sum;
  }

  __device__ __forceinline__ void finish(int which, Block& sum, float unit, const Block& earlier) {
    unrolled<2 * kPairs>([&](int i) { sum.x[i] = sum.x[i] * unit + earlier.x[i]; });
    if (!block_.closes_group(slot_.task)) return pass_on(which, sum);
    if (V::kScaled && block_.pass.in.l2norm) undo_l2norm(which, sum);

    const HeadRows& to = which == kQueries ? block_.arguments.dq : block_.arguments.dk;
    __syncwarp();
    unrolled<2>([&](int r) {
      if (row_of(r) >= slot_.task.rows) return;
      const int index = 8 * half_ + lane() % 4;
      uint4* cells = to.cell(slot_.task.token + row_of(r), slot_.task.key_head, index);
      unrolled<2>([&](int run) {
        Cell cell;
        unrolled<4>(
            [&](int i) { cell.words[i] = pack<typename V::Input>(pair_of(sum, 8 * run + 2 * i + r)); });
        if (8 * (index + 4 * run) < to.width) cells[4 * run] = bits_as<uint4>(cell);
      });
      if (!block_.opens_group(slot_.task) && lane() % 4 < 2)
        discard_line(group_sums(which, row_of(r)) + 7 * (lane() % 4));
    });
  }

  __device__ __forceinline__ void pass_on(int which, const Block& sum) {
    unrolled<2>([&](int r) {
      if (row_of(r) >= slot_.task.rows) return;
      float4* to = group_sums(which, row_of(r));
      unrolled<4>([&](int i) {
        const float2 low = pair_of(sum, 4 * i + r);
        const float2 high = pair_of(sum, 4 * i + 2 + r);
        to[4 * i] = {low.x, low.y, high.x, high.y};
      });
    });
  }

  __device__ __forceinline__ void undo_l2norm(int which, Block& sum) {
    const Fragment direction = load(which == kQueries ? inputs_.q[half_] : inputs_.k[half_]);
    auto& along_row = block_.sums(n_).along_row[which];
    store_row_totals(along_row[half_], row_dots<T>(sum, direction));
    sync_row_partners();
    const RowValues factor = row_values(slot_.l2norm_factors[which]);
    const RowValues along = row_values(along_row[0]) + row_values(along_row[1]);
    unrolled<kPairs>([&](int p) {
      set_pair(sum, p, (pair_of(sum, p) - unpack<T>(direction.x[p]) * along.x[p % 2]) * factor.x[p % 2]);
    });
  }

  const BackwardBlock<V>& block_;
  typename BackwardBlock<V>::Shared& shared_;
  const BackwardSlot& slot_;
  const typename BackwardBlock<V>::Inputs& inputs_;
  int n_;
  int half_;
  RowValues from_state_{};
};

}  // namespace gdncheck::kernels::cuda::chunked
