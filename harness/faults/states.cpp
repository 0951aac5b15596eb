#include <algorithm>

#include "harness/faults/wrappers.hpp"

// Faults in the delta rule's initial and final states.
namespace gdncheck {
namespace {

/// The final state is that of `length(own)` rows from each sequence's start.
Change final_state_after(std::int64_t (*length)(std::int64_t)) {
  return around_delta_rule([length](const DeltaRuleArgs& args, const DeltaRule& inner) {
    std::vector<std::int64_t> rows;
    Offsets offsets = {0};
    for (std::size_t i = 1; i < args.offsets.size(); ++i) {
      const std::int64_t start = args.offsets[i - 1];
      const std::int64_t end = std::min(args.offsets.back(), start + length(args.offsets[i] - start));
      for (std::int64_t row = start; row < end; ++row) rows.push_back(row);
      offsets.push_back(std::ssize(rows));
    }
    return DeltaRuleResult{inner(args).o, inner(select_rows(args, rows, offsets)).final_state};
  });
}

DeltaRuleResult zero_empty_states(const DeltaRuleArgs& args, const DeltaRule& inner) {
  DeltaRuleResult result = inner(args);
  RowMask is_empty;
  for (std::size_t i = 1; i < args.offsets.size(); ++i)
    is_empty.push_back(args.offsets[i] == args.offsets[i - 1]);
  result.final_state = result.final_state.masked_fill(mask_tensor(is_empty, result.final_state), 0);
  return result;
}

Change transpose_states(bool initial, bool final) {
  return around_delta_rule([=](DeltaRuleArgs args, const DeltaRule& inner) {
    if (initial && args.initial_state.defined()) args.initial_state = args.initial_state.mT().contiguous();
    DeltaRuleResult result = inner(args);
    if (final && result.final_state.defined()) result.final_state = result.final_state.mT();
    return result;
  });
}

DeltaRuleResult ignore_final_gradient(const DeltaRuleArgs& args, const DeltaRule& inner) {
  const DeltaRuleResult result = inner(args);
  return {result.o, result.final_state.detach()};
}

}  // namespace

std::vector<Injection> state_injections() {
  const auto starts = [](const Case& test) { return test.op.initial_state; };
  const auto ends = [](const Case& test) { return test.op.final_state; };
  const auto is_square = [](const Case& test) { return test.model.key_dim == test.model.value_dim; };
  const auto starts_several = [](const Case& test) {
    return test.op.initial_state && test.batch.segments.size() > 1;
  };
  const auto both_square = [=](const Case& test) { return is_square(test) && starts(test) && ends(test); };
  return {
      {"ragged-chunk",
       [](const Case& test) { return test.op.final_state && longest_sequence(test) >= kChunk; },
       final_state_after([](std::int64_t own) { return own / kChunk * kChunk; })},
      {"chunk-overrun", [](const Case& test) { return test.op.final_state && has_neighbours(test); },
       final_state_after([](std::int64_t own) { return own % kChunk == 0 ? own : own + 1; })},
      {"empty-state",
       [=](const Case& test) {
         return starts(test) && ends(test) &&
                std::ranges::count(test.batch.segments, 0, &Segment::length) > 0;
       },
       around_delta_rule(zero_empty_states)},
      {"state-transposed", [=](const Case& test) { return is_square(test) && (starts(test) || ends(test)); },
       transpose_states(true, true)},
      {"state-transposed", both_square, transpose_states(true, false), "the initial state"},
      {"state-transposed", both_square, transpose_states(false, true), "the final state"},
      {"cache-dropped", starts,
       before_delta_rule([](DeltaRuleArgs& args) { args.initial_state = at::Tensor(); })},
      {"stale-state", starts_several,
       before_delta_rule([](DeltaRuleArgs& args) { args.initial_state = args.initial_state.roll(1, 0); }),
       "the previous one's"},
      {"stale-state", starts_several, before_delta_rule([](DeltaRuleArgs& args) {
         args.initial_state = args.initial_state.narrow(0, 0, 1).expand_as(args.initial_state).contiguous();
       }),
       "the first one's"},
      {"state-gradient-dropped", [](const Case& test) { return test.op.final_state && test.backward; },
       around_delta_rule(ignore_final_gradient), "the final state's"},
      {"state-gradient-dropped", [](const Case& test) { return test.op.initial_state && test.backward; },
       before_delta_rule([](DeltaRuleArgs& args) {
         if (args.initial_state.defined()) args.initial_state = args.initial_state.detach();
       }),
       "the initial state's"},
  };
}

}  // namespace gdncheck
