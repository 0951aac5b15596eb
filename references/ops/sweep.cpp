#include "references/ops/sweep.hpp"

#include <ATen/Parallel.h>

#include <algorithm>
#include <ranges>

#include "references/aten.hpp"
#include "references/ops/chunk_plan.hpp"
#include "references/ops/chunks.hpp"

namespace gdncheck::references {
namespace {

struct Task {
  const DeltaRuleArgs& args;
  const at::Tensor& d_o;
  const at::Tensor& d_final_state;
  const Precision& precision;
  const DifferentiatedDeltaRule& results;

  [[nodiscard]] bool carries_states() const {
    return args.initial_state.defined() || results.result.final_state.defined() || d_final_state.defined();
  }
};

template <class Item>
Item take_last(std::vector<Item>& items) {
  Item last = std::move(items.back());
  items.pop_back();
  return last;
}

/// q or k as the recurrence sees it, [chunks, key heads, chunk length, width].
struct Keyed {
  at::Tensor value;
  at::Tensor inverse_norm;  // undefined without l2norm

  [[nodiscard]] at::Tensor gradient(const at::Tensor& d_value) const {
    if (!inverse_norm.defined()) return d_value;
    return d_value.addcmul(value, (value * d_value).sum(-1, true), -1).mul_(inverse_norm);
  }
};

/// Runs some key heads, with their value heads, through one bundle after another.
class Sweep {
 public:
  Sweep(const Task& task, std::int64_t first_key_head, std::int64_t key_heads)
      : task_(task),
        first_(first_key_head),
        key_heads_(key_heads),
        group_(task.args.v.size(1) / task.args.k.size(1)) {}

  void run(const Bundle& bundle) const {
    const DifferentiatedDeltaRule& results = task_.results;
    const bool stateful =
        task_.carries_states() || bundle.slabs.size() > 1 || bundle.slabs[0].active.size() > 1;
    const at::Tensor state = stateful ? load_states(task_.args.initial_state, bundle) : at::Tensor();
    if (!task_.d_o.defined()) {
      for (const Slab& slab : bundle.slabs)
        store(results.result.o, slab, advance(slab, state).chunks.outputs());
      store_states(results.result.final_state, bundle, state);
      return;
    }

    // Of all but the last slabs only the entering state is kept, and they are computed again on the way back.
    const std::size_t most_kept = task_.args.v.is_cuda() ? 1 : 16;
    std::vector<at::Tensor> entering;
    std::vector<Advanced> kept;
    for (const Slab& slab : bundle.slabs) {
      if (entering.size() + most_kept >= bundle.slabs.size()) {
        kept.push_back(advance(slab, state));
        continue;
      }
      entering.push_back(state.narrow(0, 0, slab.active[0] * key_heads_ * group_).clone());
      static_cast<void>(advance(slab, state));
    }
    const at::Tensor d_state = stateful ? load_states(task_.d_final_state, bundle) : at::Tensor();
    for (const Slab& slab : std::views::reverse(bundle.slabs)) {
      differentiate(slab, kept.empty() ? advance(slab, take_last(entering)) : take_last(kept), d_state);
    }
    store_states(results.result.final_state, bundle, state);
    store_states(results.gradients.initial_state, bundle, d_state);
  }

 private:
  struct Advanced {
    Keyed q, k;
    Chunks chunks;
  };

  [[nodiscard]] at::Tensor own_heads(const at::Tensor& x) const {
    const std::int64_t per_key_head = x.size(1) / task_.args.k.size(1);
    return x.narrow(1, first_ * per_key_head, key_heads_ * per_key_head);
  }

  /// From [tokens, heads, width] or [tokens, heads] to [chunks, heads, chunk length, width].
  [[nodiscard]] at::Tensor load(const at::Tensor& x, const Slab& slab) const {
    const at::Tensor own = own_heads(x);
    const std::int64_t chunks = slab.rows.size(0);
    const at::Tensor rows = own.index_select(0, slab.rows.flatten());
    const at::Tensor by_head = rows.view({chunks, slab.rows.size(1), own.size(1), -1}).transpose(1, 2);
    const at::Tensor wide =
        at::empty(by_head.sizes(), x.options().dtype(task_.precision.wide())).copy_(by_head);
    return slab.padding.defined() ? wide.masked_fill_(slab.padding.view({chunks, 1, -1, 1}), 0) : wide;
  }

  void store(const at::Tensor& target, const Slab& slab, const at::Tensor& x) const {
    const at::Tensor own = own_heads(target.dim() == 2 ? target.unsqueeze(2) : target);
    at::Tensor rows = slab.rows.flatten();
    at::Tensor values =
        x.view({slab.rows.size(0), own.size(1), -1, own.size(2)}).transpose(1, 2).flatten(0, 1);
    if (slab.real.defined()) {
      rows = rows.index_select(0, slab.real);
      values = values.index_select(0, slab.real);
    }
    own.index_copy_(0, rows, values);
  }

  [[nodiscard]] at::Tensor load_states(const at::Tensor& states, const Bundle& bundle) const {
    const DeltaRuleArgs& args = task_.args;
    if (states.defined()) {
      return task_.precision.widen(own_heads(states).index_select(0, bundle.sequences)).flatten(0, 1);
    }
    return at::zeros({bundle.sequences.size(0) * key_heads_ * group_, args.k.size(2), args.v.size(2)},
                     args.v.options().dtype(task_.precision.wide()));
  }

  void store_states(const at::Tensor& target, const Bundle& bundle, const at::Tensor& states) const {
    if (!target.defined()) return;
    own_heads(target).index_copy_(0, bundle.sequences, states.unflatten(0, {bundle.sequences.size(0), -1}));
  }

  [[nodiscard]] Keyed load_keyed(const at::Tensor& x, const Slab& slab) const {
    const at::Tensor raw = load(x, slab);
    if (!task_.args.l2norm) return {raw, {}};
    const at::Tensor inverse_norm = (raw.square().sum(-1, true) + kL2NormEpsilon).rsqrt();
    return {task_.precision.round(raw.mul_(inverse_norm)), inverse_norm};
  }

  [[nodiscard]] Advanced advance(const Slab& slab, const at::Tensor& state) const {
    const DeltaRuleArgs& args = task_.args;
    const auto per_value_head = [&](const Keyed& x) {
      return x.value.unsqueeze(2).expand({-1, -1, group_, -1, -1}).flatten(0, 2).contiguous();
    };
    const auto flat = [&](const at::Tensor& x) { return load(x, slab).flatten(0, 1); };
    std::vector<std::int64_t> steps = slab.active;
    for (std::int64_t& count : steps) count *= key_heads_ * group_;

    const Keyed q = load_keyed(args.q, slab);
    const Keyed k = load_keyed(args.k, slab);
    Chunks chunks({per_value_head(q), per_value_head(k), flat(args.v), flat(args.g), flat(args.beta)},
                  std::move(steps), args.scale, task_.precision);
    chunks.advance(state);
    return {q, k, std::move(chunks)};
  }

  void differentiate(const Slab& slab, const Advanced& advanced, const at::Tensor& d_state) const {
    const auto& [result, gradients] = task_.results;
    const auto& [q, k, chunks] = advanced;
    if (result.o.defined()) store(result.o, slab, chunks.outputs());
    const auto [d, terms] = chunks.backward(load(task_.d_o, slab).flatten(0, 1), d_state);
    const auto per_key_head = [&](const at::Tensor& x) {
      return task_.precision.round(x).unflatten(0, {-1, key_heads_, group_}).sum(2);
    };
    store(gradients.q, slab, q.gradient(per_key_head(d.q)));
    store(gradients.k, slab, k.gradient(per_key_head(d.k)));
    store(gradients.v, slab, d.v);
    store(gradients.g, slab, d.g);
    store(gradients.beta, slab, d.beta);
    store(gradients.g_terms, slab, terms.sqrt());
  }

  const Task& task_;
  std::int64_t first_;
  std::int64_t key_heads_;
  std::int64_t group_;
};

}  // namespace

void sweep_delta_rule(const DeltaRuleArgs& args, const at::Tensor& d_o, const at::Tensor& d_final_state,
                      const Precision& precision, const DifferentiatedDeltaRule& results) {
  // Elements in one of a slab's tensors: enough to fill a GPU, or few enough to stay in a CPU's cache.
  const std::int64_t budget = args.v.is_cuda() ? 1 << 24 : 1 << 16;
  const std::int64_t key_heads = args.k.size(1);
  const std::int64_t width = std::max({args.k.size(2), args.v.size(2), kLongestChunk});
  const std::int64_t per_key_head = args.v.size(1) / key_heads * kLongestChunk * width;
  // A CPU thread takes heads through all their chunks alone. A GPU needs every head in each step.
  const std::int64_t chunks = args.offsets.back() / kLongestChunk + 1;
  const std::int64_t heads_together =
      args.v.is_cuda() ? key_heads : std::clamp<std::int64_t>(budget / (per_key_head * chunks), 1, key_heads);

  const Task task{args, d_o, d_final_state, precision, results};
  const std::int64_t slab_chunks = std::max<std::int64_t>(budget / (per_key_head * heads_together), 1);
  const auto bundles = plan_chunks(args.offsets, slab_chunks, task.carries_states(), args.v.device());
  const std::int64_t sweeps = (key_heads + heads_together - 1) / heads_together;
  at::parallel_for(0, sweeps, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t head = begin * heads_together; head < end * heads_together; head += heads_together) {
      const Sweep sweep(task, head, std::min(heads_together, key_heads - head));
      for (const Bundle& bundle : bundles) sweep.run(bundle);
    }
  });
}

}  // namespace gdncheck::references
