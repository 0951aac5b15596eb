#include "kernels/delta_rule/chunked/workspace.hpp"

namespace gdncheck::kernels::cuda::chunked {

Plan place_plan(Arena& arena, const DeltaRuleInputs& in, Direction direction, int processors) {
  processors = std::min(processors, kMostCuts);
  const auto chunks = static_cast<int>(in.packing.tokens / kChunk);
  const int parts = part_count(direction, chunks, processors / in.value_heads);

  Plan plan{.processors = processors,
            .most_cuts = parts > 1 ? parts : 0,
            .most_pieces = std::clamp(chunks / parts / kShortestPiece, 1, kMostPieces)};
  const std::int64_t segments = in.packing.sequences + plan.most_cuts;
  const std::int64_t windows = std::int64_t{plan.most_cuts} * in.value_heads;
  plan.counts = arena.take<PlanCounts>(1);
  plan.segments = arena.take<Segment>(segments);
  plan.cuts = arena.take<Segment>(plan.most_cuts);
  plan.windows = arena.take<Window>(windows);
  plan.replays = arena.take<Replay>(plan.most_replays(in.value_heads));
  plan.residues = arena.take<float>(windows * plan.most_pieces * kStateElements);
  plan.transitions = arena.take<float>(windows * plan.most_pieces * kStateElements);
  if (direction == Direction::backward && in.value_heads > in.key_heads) {
    plan.progress = arena.take<int>(segments * in.value_heads);
  }
  // One warp must be able to check the offsets.
  plan.is_direct = direction == Direction::forward && plan.most_cuts == 0 && segments < 32 &&
                   segments * in.value_heads <= processors;
  return plan;
}

Saved place_saved(Arena& arena, const DeltaRuleInputs& in) {
  const std::int64_t slots =
      ceil_div(in.packing.tokens, kChunk) + (in.initial_state == nullptr ? 0 : in.packing.sequences);
  const std::int64_t rows = in.packing.tokens * in.value_heads;
  return {.states = arena.take<std::uint16_t>(slots * in.value_heads * kStateElements),
          .corrections = arena.take<std::uint16_t>(rows * kHeadSize),
          .couplings = arena.take<std::uint16_t>(rows * kChunk),
          .gates = arena.take<TokenGates>(rows),
          .units = arena.take<float>(rows)};
}

GradientScratch place_gradient_scratch(Arena& arena, const DeltaRuleInputs& in, int processors) {
  const std::int64_t rows = in.packing.tokens * in.value_heads;
  const std::int64_t key_rows = in.value_heads > in.key_heads ? in.packing.tokens * in.key_heads : 0;
  return {.d_log_decay = arena.take<float>(rows),
          .d_beta = arena.take<float>(rows),
          .group_sums = {arena.take<GroupSum>(key_rows), arena.take<GroupUnits>(key_rows)},
          .sums = arena.take<ChunkSums>(processors)};
}

}  // namespace gdncheck::kernels::cuda::chunked
