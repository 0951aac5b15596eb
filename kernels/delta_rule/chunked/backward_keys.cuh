#pragma once

#include "kernels/delta_rule/chunked/backward_block.cuh"

// dq and dk of one chunk, and the state's part of dg. Each state warpgroup takes half of the keys.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
class KeyGradients {
  using Backend = typename V::Backend;
  using T = typename V::Operand;

 public:
  __device__ __forceinline__ KeyGradients(const BackwardBlock<V>& block, int n, int half, Role role)
      : block_(block),
        shared_(block.shared),
        slot_(block.slot(n)),
        inputs_(block.inputs(n)),
        n_(n),
        half_(half),
        role_(role) {}

  /// Adds rows times this warpgroup's half of a state to the open batch.
  __device__ __forceinline__ void through_state(Block& result, const Tile (&rows)[2],
                                                const Tile (&state)[2][2]) const {
    unrolled<2>([&](int h) { Backend::template product<T>(result, rows[h], state[h][half_], h > 0); });
  }

  /// `sum` is dO S^T, from the last batch but one. The last one is waited for, and makes `others`.
  ///   dQ = a dO S^T + E K
  ///   dK = -a beta X S^T + r beta Y Z^T + E^T Q + (H + H^T) K
  /// Their last steps share code, because the kernel's speed depends on fitting the instruction cache.
  __device__ __forceinline__ void run(Block& sum, Block (&others)[2]) const {
    const Fragment queries = load(inputs_.qk[kQueries][half_]);
    const RowValues from_start = slot_.gates.from_start.rows();
    shared_.turn.wait(n_);
    shared_.query_pull.wait(n_);
    const Units units = slot_.units;
    Rescale rescale{from_start * per(units.query_pull), units.d_o * slot_.unit * units.query_pull};
    Backend::template wait<1>(sum);
    const RowValues query_flows = row_dots<T>(sum, queries) * from_start * (units.d_o * per(units.gradient));
    Backend::template wait<0>(others[0], others[1]);
#pragma unroll 1
    for (int which = kQueries; which <= kKeys; ++which) {
      if (which == kKeys) rescale = start_keys(sum, query_flows);
      new_phase();
      SumPair* const group_sums = slot_.group_sums + row_of(0) / 2;
      const GroupSum earlier = read_group_sum(group_sums, which);
      scale_rows(sum, rescale.factors);
      Backend::begin(sum);
      Backend::template add_product<T>(sum, which == kQueries ? shared_.attention : inputs_.coupling,
                                       inputs_.qk[kKeys][half_]);
      Backend::commit();
      Backend::template wait<0>(sum);
      new_phase();
      scale(sum, rescale.unit);
      if (!role_.opens_group) {
        unrolled<kPairs>([&](int p) {
          set_pair(sum, p, pair_of(sum, p) + unpack<__half>(earlier.rows.x[p]) * earlier.unit);
        });
      }
      if (role_.closes_group) {
        if (V::kScaled && block_.pass.in.l2norm) undo_l2norm(which, sum);
        write_result(slot_.results[which], which, rounded<typename V::Input>(sum));
      } else {
        write_group_sum(group_sums, which, sum);
      }
    }
  }

 private:
  /// What brings the sum so far into the unit of the last product, and that unit.
  struct Rescale {
    RowValues factors;
    float unit;
  };

  __device__ __forceinline__ Rescale start_keys(Block& sum, RowValues query_flows) const {
    new_phase();
    Block written;
    shared_.solved.wait(n_);
    Backend::begin();
    through_state(sum, shared_.solution, shared_.state);
    through_state(written, shared_.corrections, shared_.gradient);
    Backend::commit();
    const RowValues reading = slot_.gates.erased.rows();
    const RowValues writing = slot_.gates.to_end.rows() * slot_.gates.beta.rows();
    const float pull_unit = relative_unit(slot_.units.d_o, slot_.units.gradient) * slot_.units.query_pull;
    Backend::template wait<0>(sum, written);
    shared_.history_free.arrive();

    const Fragment keys = load(inputs_.qk[kKeys][half_]);
    store_row_totals(block_.sums(n_).from_state[half_], row_dots<T>(sum, keys) * reading + query_flows);
    store_row_totals(block_.sums(n_).into_state[half_], row_dots<T>(written, keys) * writing);
    const RowValues of_sum = reading * reciprocal(pull_unit);
    const RowValues of_written = writing * reciprocal(pull_unit);
    unrolled<kPairs>([&](int p) {
      set_pair(sum, p, pair_of(sum, p) * of_sum.x[p % 2] + pair_of(written, p) * of_written.x[p % 2]);
    });
    Backend::begin(sum);
    Backend::template add_product<T>(sum, transposed(shared_.attention), inputs_.qk[kQueries][half_]);
    Backend::commit();
    shared_.key_pull.wait(n_);
    const Units units = slot_.units;
    const Rescale rescale{RowValues{pull_unit, pull_unit} * per(units.key_pull),
                          units.gradient * slot_.unit * units.key_pull};
    Backend::template wait<0>(sum);
    shared_.attention_free.arrive();
    return rescale;
  }

  /// Calls `visit` with the row, the number and the four pairs of each of the thread's runs of eight keys.
  template <class Visit>
  static __device__ __forceinline__ void for_each_run(Visit visit) {
    unrolled<4>(
        [&](int i) { visit(i / 2, i % 2, [&](int pair) { return 8 * (i % 2) + 2 * pair + i / 2; }); });
  }

  __device__ __forceinline__ uint4* run_in(SumPair* sums, int which, int row, int run) const {
    return reinterpret_cast<uint4*>(sums[4 * row].runs[which][half_][run]) + lane() % 8;
  }

  struct GroupSum {
    Fragment rows;
    float unit;
  };

  __device__ __forceinline__ GroupSum read_group_sum(SumPair* sums, int which) const {
    GroupSum sum{};
    const int rows = role_.opens_group ? 0 : role_.rows;
    if (row_of(0) < rows) sum.unit = __ldcg(&sums->units[which][half_][lane() % 8]);
    for_each_run([&](int r, int run, auto pair) {
      if (row_of(r) >= rows) return;
      const auto cell = bits_as<Cell>(__ldcg(run_in(sums, which, r, run)));
      unrolled<4>([&](int i) { sum.rows.x[pair(i)] = cell.words[i]; });
    });
    return sum;
  }

  __device__ __forceinline__ void write_group_sum(SumPair* sums, int which, const Block& sum) const {
    const float unit = unit_for(largest_magnitude(sum));
    const Fragment rows = rounded<__half>(sum, per(unit));
    if (row_of(0) < role_.rows) __stcg(&sums->units[which][half_][lane() % 8], unit);
    for_each_run([&](int r, int run, auto pair) {
      const uint4 cell{rows.x[pair(0)], rows.x[pair(1)], rows.x[pair(2)], rows.x[pair(3)]};
      if (row_of(r) < role_.rows) __stcg(run_in(sums, which, r, run), cell);
    });
  }

  __device__ __forceinline__ void write_result(uint4* chunk, int which, const Fragment& rows) const {
    const HeadRows& to = which == kQueries ? block_.arguments.dq : block_.arguments.dk;
    const int index = 8 * half_ + lane() % 4;
    uint4* const cells[2] = {chunk + (row_of(0) * to.stride + index),
                             chunk + (row_of(1) * to.stride + index)};
    for_each_run([&](int r, int run, auto pair) {
      const uint4 cell{rows.x[pair(0)], rows.x[pair(1)], rows.x[pair(2)], rows.x[pair(3)]};
      if (row_of(r) < role_.rows && index + 4 * run < to.width) __stcs(cells[r] + 4 * run, cell);
    });
  }

  __device__ __forceinline__ void undo_l2norm(int which, Block& sum) const {
    const Fragment direction = load(inputs_.qk[which][half_]);
    const RowValues factor = row_values(slot_.l2norm_factors[which]);
    auto& along_row = block_.sums(n_).along_row[which];
    store_row_totals(along_row[half_], row_dots<T>(sum, direction));
    sync_row_partners();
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
  Role role_;
};

}  // namespace gdncheck::kernels::cuda::chunked
