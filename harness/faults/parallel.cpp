#include <algorithm>

#include "harness/common/text.hpp"
#include "harness/faults/wrappers.hpp"

// Faults in how weights, tokens and gradients are dealt out among ranks, and brought together again.
namespace gdncheck {
namespace {

using references::Communicator;
using references::Communicators;
using references::Piece;
using references::Placement;

/// The rank takes one contiguous run of the unsharded weight, instead of its share of each section.
void cut_contiguously(Placement& placement, references::Coordinate at, const Case& test) {
  const std::int64_t layer = std::stoll(placement.name.substr(placement.name.find("layers.") + 7));
  const std::vector<Placement> unsharded = references::layer_placements(test.model, layer, 0, 1);
  std::int64_t size = 0;
  for (const Piece& piece : std::exchange(placement.pieces, {})) size += piece.length;
  std::int64_t position = -at.tp * size;
  for (const Piece& piece : std::ranges::find(unsharded, placement.name, &Placement::name)->pieces) {
    const std::int64_t begin = std::max<std::int64_t>(0, -position);
    const std::int64_t end = std::min(piece.length, size - position);
    if (begin < end) placement.pieces.push_back({piece.source, piece.start + begin, end - begin});
    position += piece.length;
  }
}

/// The all-reduces whose labels match `pattern` do nothing.
Change skip_all_reduce(Communicator Communicators::*group, std::string pattern) {
  return [group, pattern = std::move(pattern)](Job& job) {
    job.rank_hooks.emplace_back([=](auto, auto&, Communicators& groups) {
      auto& all_reduce = (groups.*group).all_reduce;
      all_reduce = [pattern, inner = all_reduce](const at::Tensor& x, std::string_view what) {
        return matches_glob(pattern, std::string(what)) ? x.clone() : inner(x, what);
      };
    });
  };
}

void sum_whole_gradients(Placement& placement, references::Coordinate /*at*/, const Case& /*test*/) {
  if (placement.spread == references::Spread::summed_if_sequence)
    placement.spread = references::Spread::summed;
}

/// Every rank's rows, one rank after another.
std::vector<std::int64_t> dealt_rows(const Case& test, const Offsets& offsets) {
  std::vector<std::int64_t> rows;
  for (int rank = 0; rank < test.layout.cp; ++rank) {
    std::ranges::copy(references::context_rows(test.layout, rank, offsets, test.batch.tokens()),
                      std::back_inserter(rows));
  }
  return rows;
}

void recur_in_dealt_order(Job& job) {
  const std::vector<std::int64_t> rows = dealt_rows(job.test, job.inputs.offsets);
  around_delta_rule([rows](const DeltaRuleArgs& args, const DeltaRule& inner) {
    const at::Tensor o = inner(select_rows(args, rows, args.offsets)).o;
    return DeltaRuleResult{o.index_select(0, references::index_tensor(rows, o.device()).argsort()), {}};
  })(job);
}

void restart_at_shards(Job& job) {
  const std::vector<std::int64_t> rows = dealt_rows(job.test, job.inputs.offsets);
  const std::size_t per_rank = rows.size() / job.test.layout.cp;
  std::vector<std::int64_t> starts;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (i % per_rank == 0 || rows[i] != rows[i - 1] + 1) starts.push_back(rows[i]);
  }
  before_delta_rule([starts](DeltaRuleArgs& args) { args.offsets = cut_at(args.offsets, starts); })(job);
}

}  // namespace

std::vector<Injection> parallel_injections() {
  const auto shards_gdn = [](const Case& test) { return test.layout.tp > 1 && has_gdn_mixer(test); };
  const auto learns_sharded = [](const Case& test) { return test.layout.tp > 1 && test.backward; };
  const auto learns_without_sp = [=](const Case& test) { return learns_sharded(test) && !test.layout.sp; };
  const auto splits_context = [](const Case& test) { return test.layout.cp > 1 && has_gdn_mixer(test); };
  const auto tp = &Communicators::tp;
  return {
      {"shard-order", shards_gdn, misplace("in_proj.weight", cut_contiguously), "in_proj"},
      {"shard-order", shards_gdn, misplace("conv1d.weight", cut_contiguously), "conv1d"},
      {"unreduced-gradient", [=](const Case& test) { return shards_gdn(test) && test.backward; },
       skip_all_reduce(tp, "*out_norm.weight"), "out_norm"},
      {"unreduced-gradient",
       [=](const Case& test) { return learns_sharded(test) && has_attention_layer(test); },
       skip_all_reduce(tp, "*[qk]_layernorm.weight"), "the q and k norms"},
      {"unreduced-gradient", [=](const Case& test) { return learns_sharded(test) && test.layout.sp; },
       skip_all_reduce(tp, "*layer_norm_weight"), "the layer norms"},
      {"unreduced-gradient", [](const Case& test) { return test.layout.cp > 1 && test.backward; },
       skip_all_reduce(&Communicators::cp, "*decoder.*"), "over context shards"},
      {"over-reduced-gradient", learns_without_sp, misplace("", sum_whole_gradients)},
      {"unreduced-activation", learns_without_sp, skip_all_reduce(tp, "d.mixer.input"),
       "the mixer's input gradient"},
      {"unreduced-activation", [](const Case& test) { return test.layout.tp > 1 && !test.layout.sp; },
       skip_all_reduce(tp, "mixer.output"), "the mixer's output"},
      {"context-order",
       [=](const Case& test) {
         return splits_context(test) && test.layout.context_split == references::ContextSplit::zigzag;
       },
       recur_in_dealt_order},
      {"context-state-lost", splits_context, restart_at_shards},
  };
}

}  // namespace gdncheck
