#pragma once

#include "kernels/delta_rule/chunked/convert.cuh"
#include "kernels/delta_rule/chunked/feed.cuh"
#include "kernels/delta_rule/chunked/forward_block.cuh"
#include "kernels/delta_rule/chunked/uncovered.cuh"

// The warps of the forward kernel that load, convert and store.
namespace gdncheck::kernels::cuda::chunked {

template <class V>
struct ForwardInputs : ForwardBlock<V> {
  using Context = ForwardBlock<V>;
  using Backend = typename V::Backend;
  using Context::arguments, Context::pass, Context::shared, Context::kStages;
  static constexpr bool kNorms = V::kInMixer && !V::kReplay;

  __device__ __forceinline__ void load(int n, const Chunk& chunk) const {
    auto& inputs = this->inputs(n);
    Barrier& loaded = this->slot(n).loaded;
    Backend::load_rows(inputs.qk[kKeys], arguments.k, chunk.token, chunk.key_head, chunk.rows, loaded,
                       Sharing::by_group);
    if (!V::kReplay)
      Backend::load_rows(inputs.qk[kQueries], arguments.q, chunk.token, chunk.key_head, chunk.rows, loaded,
                         Sharing::by_group);
    Backend::load_rows(inputs.v, arguments.v, chunk.token, chunk.head, chunk.value_rows, loaded,
                       Sharing::none);
  }

  __device__ __forceinline__ void describe(int n, const Chunk& chunk) const {
    if (kNorms) this->place(n) = {chunk.token, chunk.head, chunk.rows};
  }

  __device__ __forceinline__ void release(int n) const {
    if (!this->saving()) return;
    const Task& task = this->slot(n).task;
    const int rows = task.role.rows;
    const SavedRows saved{pass.saved, task.row};
    unrolled<2>([&](int half) {
      Backend::store_cells(saved.corrections(half, rows), this->inputs(n).v[half].cells, 8 * rows);
    });
    Backend::store_cells(saved.coupling(), this->scores(n).coupling.cells, 8 * rows);
    if (lane() == 0 && rows > 0) saved.unit() = this->slot(n).unit;
    store_output(n);
  }

  __device__ __forceinline__ void retire(int n) const {
    if (!this->saving()) store_output(n);
  }

  __device__ __forceinline__ void admit(int n) const {
    if (kNorms) prefetch_gates(arguments.z, this->place(n));
  }

  /// Three warps share the strips of q and k. The last, which has fewer, also measures v.
  __device__ __forceinline__ bool convert(int n) const {
    Slot& slot = this->slot(n);
    slot.loaded.wait(round_of<kStages>(n));
    const Role role = slot.task.role;
    if (!role.stop) {
      auto& inputs = this->inputs(n);
      constexpr int kShare = V::kReplay ? 3 : 6;
      const int first = (V::kReplay ? kStrips : 0) + kShare * (this->warp_in_group - 1);
      const int last = std::min(first + kShare, 2 * kStrips);
      if constexpr (V::kInMixer) {
        // The order of the keys matters only to the caller's states, and the mixer has none.
        new_phase();
        zero_strips(QuarterRows(inputs.qk), first, last, role.rows);
      } else {
        convert_keys<V>(inputs.qk, first, last, role.rows, pass.in.l2norm, slot.extremes);
      }
      if (this->warp_in_group == 3) {
        const float largest = measure_values<V>(inputs.v, role.value_rows());
        if (lane() == 0) slot.extremes.value = largest;
      }
      Backend::publish_tiles();
    }
    slot.converted.arrive();
    return !role.stop;
  }

  /// In the mixer, stores the oldest task in flight, and at the end all the others.
  __device__ __forceinline__ void follow_up(int n, bool more) const {
    if constexpr (kNorms) {
#pragma unroll 1
      for (int task = std::max(n + 1 - kStages, 0); task < (more ? n + 2 - kStages : n); ++task) {
        new_phase();
        const NormedRows<typename V::Input> rows(this->place(task), this->warp_in_group - 1);
        rows.load_gates(shared.state[1], arguments.z);
        const CellNorm<typename V::Input> norm(pass, lane() % 16);
        this->slot(task).done.wait(round_of<kStages>(task));
        rows.store(norm, Backend::plain(arguments.o), this->output(task), shared.state[1]);
        shared.output_free.arrive();
      }
    }
  }

  __device__ __forceinline__ void fill_uncovered() const {
    if (V::kReplay) return;
    const Uncovered uncovered(pass, coverage_of<Direction::forward>(pass));
    uncovered.fill_rows(Backend::plain(arguments.o), pass.in.value_heads);
    uncovered.fill_exit_states();
  }

 private:
  __device__ __forceinline__ void store_output(int n) const {
    if constexpr (!V::kReplay && !V::kInMixer) {
      const Task& task = this->slot(n).task;
      Backend::store_rows(arguments.o, this->output(n), task.token, task.head, task.role.rows);
      Backend::finish_stores();
    }
    shared.scores_free[stage_of<2>(n)].arrive();
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
