#include <ATen/ops/arange.h>

#include <algorithm>
#include <numeric>

#include "harness/faults/wrappers.hpp"

// Faults in where sequences begin and end, and in how rows are addressed.
namespace gdncheck {
namespace {

constexpr std::int64_t kGridLimit = 65'535;

Offsets as_one(const Offsets& offsets) { return {0, offsets.back()}; }

/// One state runs through all the sequences. With `adds_own`, each adds its initial state to what it
/// inherits.
Change leak_state(bool adds_own) {
  return around_delta_rule([adds_own](DeltaRuleArgs args, const DeltaRule& inner) {
    if (!args.initial_state.defined() && !args.output_final_state) {
      args.offsets = as_one(args.offsets);
      return inner(args);
    }
    std::vector<at::Tensor> outputs;
    std::vector<at::Tensor> states;
    for (std::int64_t i = 0; i + 1 < std::ssize(args.offsets); ++i) {
      std::vector<std::int64_t> rows(args.offsets[i + 1] - args.offsets[i]);
      std::iota(rows.begin(), rows.end(), args.offsets[i]);
      DeltaRuleArgs one = select_rows(args, rows, {0, std::ssize(rows)});
      const at::Tensor own = args.initial_state.defined() ? args.initial_state.narrow(0, i, 1) : at::Tensor();
      one.initial_state = i == 0 ? own : adds_own ? states.back() + own : states.back();
      one.output_final_state = true;
      const DeltaRuleResult result = inner(one);
      outputs.push_back(result.o);
      states.push_back(result.final_state);
    }
    return DeltaRuleResult{at::cat(outputs), args.output_final_state ? at::cat(states) : at::Tensor()};
  });
}

/// The rows at which a real sequence follows padding.
std::vector<std::int64_t> ends_of_padding(const Case& test) {
  const std::vector<Segment>& segments = test.batch.segments;
  const Offsets offsets = test.batch.offsets();
  std::vector<std::int64_t> rows;
  for (std::size_t i = 1; i < segments.size(); ++i) {
    if (segments[i - 1].is_padding && !segments[i].is_padding && segments[i].length > 0)
      rows.push_back(offsets[i]);
  }
  return rows;
}

void leak_padding(Job& job) {
  const auto join = [rows = ends_of_padding(job.test)](auto& args) {
    std::erase_if(args.offsets,
                  [&](std::int64_t offset) { return std::ranges::binary_search(rows, offset); });
  };
  before_delta_rule(join)(job);
  before_conv(join)(job);
}

Change restart_every(std::int64_t chunk) {
  return before_delta_rule([chunk](DeltaRuleArgs& args) {
    std::vector<std::int64_t> starts;
    for (std::size_t i = 1; i < args.offsets.size(); ++i) {
      for (std::int64_t row = args.offsets[i - 1]; row < args.offsets[i]; row += chunk) starts.push_back(row);
    }
    args.offsets = cut_at(args.offsets, starts);
  });
}

Change shift_boundaries(std::int64_t shift) {
  return before_delta_rule([shift](DeltaRuleArgs& args) {
    const std::int64_t end = args.offsets.back();
    for (std::int64_t& offset : args.offsets) offset += offset > 0 && offset < end ? shift : 0;
  });
}

/// The first row that no chunk names, when chunks are numbered by counting only the sequences that have any.
std::int64_t first_unnamed_row(const Offsets& offsets) { return offsets[cut_at(offsets, {}).size() - 1]; }

/// Rows from `first_row(offsets)` on are never written, and hold `garbage`.
Change leave_unwritten(std::function<std::int64_t(const Offsets&)> first_row, double garbage) {
  return around_delta_rule(
      [first_row = std::move(first_row), garbage](const DeltaRuleArgs& args, const DeltaRule& inner) {
        DeltaRuleResult result = inner(args);
        RowMask unwritten(result.o.size(0), true);
        std::fill_n(unwritten.begin(), first_row(args.offsets), false);
        result.o = result.o.masked_fill(mask_tensor(unwritten, result.o), garbage);
        return result;
      });
}

void limit_grid(DeltaRuleArgs& args) {
  if ((std::ssize(args.offsets) - 1) * args.v.size(1) > kGridLimit)
    throw std::runtime_error("CUDA error: invalid argument");
}

/// v is read through an offset of this many bits.
Injection wrap_offsets(int bits, std::string_view variant) {
  const std::int64_t range = std::int64_t{1} << bits;
  return {"index-overflow",
          [range](const Case& test) {
            const std::int64_t width =
                test.model.value_heads * test.model.value_dim / test.layout.tp / test.layout.cp;
            return has_delta_rule(test) && test.batch.real_tokens() * width > range;
          },
          before_delta_rule([range](DeltaRuleArgs& args) {
            const at::Tensor index = at::arange(args.v.numel(), args.v.options().dtype(at::kLong)) % range;
            args.v = args.v.flatten().index_select(0, index).view(args.v.sizes());
          }),
          variant};
}

}  // namespace

std::vector<Injection> boundary_injections() {
  const auto packs_delta_rule = [](const Case& test) { return has_delta_rule(test) && has_neighbours(test); };
  const auto spans_chunks = [](const Case& test) {
    return has_stateless_delta_rule(test) && longest_sequence(test) > kChunk;
  };
  const auto loses_rows = [](const Case& test) {
    return has_delta_rule(test) && first_unnamed_row(test.batch.offsets()) < test.batch.tokens();
  };
  return {
      {"state-leak", packs_delta_rule, leak_state(false)},
      {"state-leak", [=](const Case& test) { return packs_delta_rule(test) && test.op.initial_state; },
       leak_state(true), "added to the initial state"},
      {"conv-leak", [](const Case& test) { return test.runs_conv() && has_neighbours(test); },
       before_conv([](ConvArgs& args) { args.offsets = as_one(args.offsets); })},
      {"attention-leak",
       [](const Case& test) { return test.runs_attention() && has_neighbours(test) && test.layout.cp == 1; },
       before_attention([](AttentionArgs& args) { args.offsets = as_one(args.offsets); })},
      {"padding-leak",
       [](const Case& test) { return has_stateless_delta_rule(test) && !ends_of_padding(test).empty(); },
       leak_padding},
      {"chunk-state-lost", spans_chunks, restart_every(kChunk), "every 64 tokens"},
      {"chunk-state-lost", spans_chunks, restart_every(kChunk / 2), "every 32 tokens"},
      {"boundary-shift", packs_delta_rule, shift_boundaries(1), "late"},
      {"boundary-shift", packs_delta_rule, shift_boundaries(-1), "early"},
      {"empty-segment", loses_rows, leave_unwritten(first_unnamed_row, 0), "leaving zeros"},
      {"empty-segment", loses_rows, leave_unwritten(first_unnamed_row, NAN), "leaving garbage"},
      {"uncovered-tail",
       [](const Case& test) { return has_gdn_mixer(test) && test.batch.segments.back().is_padding; },
       [](Job& job) {
         const std::int64_t end = job.test.batch.tokens() - job.test.batch.segments.back().length;
         leave_unwritten([end](const Offsets&) { return end; }, NAN)(job);
       }},
      {.fault = "grid-limit",
       .applies =
           [](const Case& test) {
             return has_delta_rule(test) &&
                    std::ssize(test.batch.told.offsets) * test.model.value_heads > kGridLimit;
           },
       .apply = before_delta_rule(limit_grid),
       .is_reproducible = false},
      // The 16-bit form shows the mechanism at a size that two cores can run.
      wrap_offsets(16, "16 bits"),
      wrap_offsets(32, "32 bits"),
  };
}

}  // namespace gdncheck
