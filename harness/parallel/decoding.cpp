#include "harness/parallel/decoding.hpp"

#include <algorithm>

#include "references/aten.hpp"
#include "references/model/rank_outputs.hpp"
#include "references/ops/conv.hpp"

namespace gdncheck {
namespace {

using namespace references;

/// The tokens of one forward pass. Sequences that have ended are left out.
struct Pass {
  Offsets offsets = {0};
  Offsets key_offsets = {0};
  at::Tensor sequences, rows, key_rows;  // indices into the whole batch
  bool is_first = false;
};

Pass make_pass(const ModelJob& job, const Offsets& begins, const Offsets& ends) {
  Pass pass;
  std::vector<std::int64_t> sequences;
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> key_rows;
  for (std::int64_t sequence = 0; sequence < std::ssize(ends); ++sequence) {
    if (begins[sequence] == ends[sequence]) continue;
    sequences.push_back(sequence);
    for (std::int64_t row = job.batch.offsets[sequence]; row < ends[sequence]; ++row) {
      key_rows.push_back(row);
      if (row >= begins[sequence]) rows.push_back(row);
    }
    pass.offsets.push_back(std::ssize(rows));
    pass.key_offsets.push_back(std::ssize(key_rows));
  }
  pass.sequences = index_tensor(sequences, job.device);
  pass.rows = index_tensor(rows, job.device);
  pass.key_rows = index_tensor(key_rows, job.device);
  return pass;
}

std::vector<Pass> plan_passes(const ModelJob& job, const Decoding& decoding) {
  const Offsets& offsets = job.batch.offsets;
  const std::vector<std::int64_t> tokens = index_values(job.batch.tokens);
  require_offsets(offsets, std::ssize(tokens));
  const auto is_placeholder = [&vision = job.config.vision](std::int64_t token) {
    return vision && (token == vision->image_token || token == vision->video_token);
  };

  std::vector<Pass> passes;
  Offsets begins(offsets.begin(), offsets.end() - 1);
  for (std::int64_t step = 0; step <= decoding.steps + 1; ++step) {
    Offsets ends(offsets.begin() + 1, offsets.end());
    for (std::size_t i = 0; i < ends.size() && step <= decoding.steps; ++i) {
      const std::int64_t least = begins[i] + (step == 0 ? decoding.prefill : 1);
      while (ends[i] > least && !is_placeholder(tokens[ends[i] - 1])) --ends[i];
    }
    if (ends == begins) break;
    passes.push_back(make_pass(job, begins, ends));
    begins = ends;
  }
  if (!passes.empty()) passes.front().is_first = true;
  return passes;
}

/// One rank's memory. Every pass calls the ops in the same order, and that order names the entries.
class Cache {
 public:
  explicit Cache(const ModelJob& job)
      : sequences_(std::ssize(job.batch.offsets) - 1), tokens_(token_count(job)) {}

  /// `pass` and this must outlive the result.
  Ops around(const Ops& inner, const Pass& pass) {
    next_ = 0;
    Ops ops = inner;
    ops.conv = [=, this, &pass](ConvArgs args) {
      at::Tensor& pool = entries_[next_++];
      if (!pass.is_first) args.initial_state = pool.index_select(0, pass.sequences);
      write(pool, sequences_, pass.sequences, conv_final_state(args));
      return inner.conv(args);
    };
    ops.delta_rule = [=, this, &pass](DeltaRuleArgs args) {
      at::Tensor& pool = entries_[next_++];
      if (!pass.is_first) args.initial_state = pool.index_select(0, pass.sequences);
      args.output_final_state = true;
      DeltaRuleResult result = inner.delta_rule(args);
      write(pool, sequences_, pass.sequences, result.final_state);
      return result;
    };
    ops.attention = [=, this, &pass](AttentionArgs args) {
      if (!args.causal) return inner.attention(args);  // the vision tower's
      for (at::Tensor* x : {&args.k, &args.v}) {
        at::Tensor& pool = entries_[next_++];
        write(pool, tokens_, pass.rows, *x);
        *x = pool.index_select(0, pass.key_rows);
      }
      if (!pass.is_first) args.key_offsets = pass.key_offsets;
      return inner.attention(args);
    };
    return ops;
  }

 private:
  /// A pool starts as NaN, so that a read of a slot that was never written shows.
  static void write(at::Tensor& pool, std::int64_t slots, const at::Tensor& where, const at::Tensor& values) {
    std::vector<std::int64_t> shape = values.sizes().vec();
    shape[0] = slots;
    if (!pool.defined()) pool = at::empty(shape, values.options()).fill_(NAN);
    pool.index_copy_(0, where, values);
  }

  std::int64_t sequences_, tokens_;
  std::map<int, at::Tensor> entries_;
  int next_ = 0;
};

ModelJob job_of_pass(const ModelJob& whole, const Pass& pass) {
  const auto own = [&](const at::Tensor& x, int axis) {
    return x.to(whole.device).index_select(axis, pass.rows);
  };
  ModelJob job{.config = whole.config,
               .weights = whole.weights,
               .batch = {.tokens = own(whole.batch.tokens, 0),
                         .positions = own(whole.batch.positions, -1),
                         .offsets = pass.offsets},
               .device = whole.device,
               .precision = whole.precision,
               .ops = whole.ops,
               .layout = {.tp = whole.layout.tp, .pp = whole.layout.pp},
               .misplace = whole.misplace};
  for (const auto& [layer, experts] : whole.routing) job.routing[layer] = own(experts, 0);
  if (pass.is_first) {
    job.batch.grids = whole.batch.grids;
    job.batch.pixel_values = whole.batch.pixel_values;
  }
  return job;
}

}  // namespace

at::Tensor decode_logits(const ModelJob& job, const Decoding& decoding, const RankHook& hook) {
  std::map<std::pair<int, int>, Cache> caches;
  at::Tensor logits;
  for (const Pass& pass : plan_passes(job, decoding)) {
    const auto with_cache = [&](Coordinate at, ModelJob& own, Communicators& groups) {
      if (hook) hook(at, own, groups);
      own.ops = caches.try_emplace({at.tp, at.pp}, job).first->second.around(own.ops, pass);
    };
    const at::Tensor part = run_sharded(job_of_pass(job, pass), with_cache).logits;
    if (!logits.defined()) logits = at::zeros({token_count(job), part.size(1)}, part.options());
    logits.index_copy_(0, pass.rows, part);
  }
  return logits;
}

}  // namespace gdncheck
