#include "kernels/common/cpu.hpp"

#include <memory>

#include "kernels/common/arguments.hpp"
#include "kernels/delta_rule/general/backward.hpp"
#include "kernels/delta_rule/general/thread_team.hpp"
#include "kernels/delta_rule/validate.hpp"

namespace gdncheck::kernels::cpu {
namespace {

using general::ThreadTeam;

/// Uninitialised floats that start on a cache line.
class Buffer {
 public:
  explicit Buffer(std::int64_t count)
      : lines_(std::make_unique_for_overwrite<Line[]>(ceil_div(count, 16) + 1)) {}
  [[nodiscard]] float* data() const { return reinterpret_cast<float*>(lines_.get()); }

 private:
  struct alignas(64) Line {
    std::array<float, 16> floats;
  };
  std::unique_ptr<Line[]> lines_;
};

struct Worker {
  Worker(const DeltaRuleInputs& in, bool backward)
      : team(in),
        memory(general::Workspace(in, backward, nullptr).floats),
        work(in, backward, memory.data()) {}

  ThreadTeam team;
  Buffer memory;
  general::Workspace work;
};

using Walk = general::Forward<ThreadTeam>;

GDNCHECK_VECTORISED void run_forward(Walk walk, const float* initial_state, const DeltaRuleOutputs& out) {
  walk.run(initial_state, out);
}

GDNCHECK_VECTORISED void run_backward(const Walk& walk, const DeltaRuleGradients& gradients,
                                      general::SharedScratch shared) {
  general::Backward<ThreadTeam>{walk, gradients, shared}.run();
}

/// Calls `run` for each key head of each sequence, and zeroes the rows of `results` that belong to none.
template <class Results, class Run>
void run_all(const DeltaRuleInputs& in, const Results& results, Run run) {
  const std::int64_t items = in.packing.sequences * in.key_heads;
  std::vector<Worker> workers;
  for (int thread = 0; thread < thread_count(items); ++thread) {
    workers.emplace_back(in, std::is_same_v<Results, DeltaRuleGradients>);
  }
  parallel_for(items, [&](std::int64_t item, int thread) {
    Worker& worker = workers[thread];
    run(Walk{worker.team, in, worker.work, item / in.key_heads, static_cast<int>(item % in.key_heads)});
  });
  for (auto token = sequence_start(in.packing, in.packing.sequences); token < in.packing.tokens; ++token) {
    general::fill_token(workers.front().team, in, results, token, 0);
  }
}

void finish_gate_gradients(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients,
                           const general::SharedScratch& shared) {
  constexpr std::int64_t tile_tokens = 64;
  const std::int64_t tokens = in.packing.tokens;
  const std::int64_t covered = sequence_start(in.packing, in.packing.sequences);
  const std::int64_t tiles = ceil_div(tokens, tile_tokens);
  std::vector<float> partials(tiles * 2 * in.value_heads);
  parallel_for(tiles, [&](std::int64_t tile, int) {
    for (int head = 0; head < in.value_heads; ++head) {
      GateSums sums{};
      for (auto token = tile * tile_tokens; token < std::min((tile + 1) * tile_tokens, tokens); ++token) {
        const std::int64_t index = head * tokens + token;
        if (token < covered) {
          sums += write_gate_gradients(in, gradients, token, head, shared.d_log_decay[index],
                                       shared.d_beta[index]);
        } else {
          fill_gate_gradients(in, gradients, token, head, 0);
        }
      }
      partials[2 * tile * in.value_heads + head] = sums.d_a_log;
      partials[(2 * tile + 1) * in.value_heads + head] = sums.d_dt_bias;
    }
  });
  if (in.a_log == nullptr) return;
  sum_parts(partials.data(), tiles, {gradients.d_a_log, in.value_heads},
            {gradients.d_dt_bias, in.value_heads});
}

}  // namespace

void delta_rule_forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out) {
  validate(in, out);
  validate_offsets(delta_rule_name, in.packing);
  run_all(in, out, [&](const Walk& walk) { run_forward(walk, in.initial_state, out); });
}

void delta_rule_backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients) {
  validate(in, gradients);
  validate_offsets(delta_rule_name, in.packing);
  const Buffer checkpoints(general::checkpoint_floats(in));
  const Buffer d_log_decay(general::gate_floats(in));
  const Buffer d_beta(general::gate_floats(in));
  const general::SharedScratch shared{checkpoints.data(), d_log_decay.data(), d_beta.data()};
  run_all(in, gradients, [&](const Walk& walk) { run_backward(walk, gradients, shared); });
  finish_gate_gradients(in, gradients, shared);
}

void delta_rule_step(const DeltaRuleInputs& in, const DeltaRuleStep& step) {
  validate(in, step);
  validate_slots(delta_rule_name, in.packing.tokens, step.slots);
  const DeltaRuleOutputs out{.o = step.o};
  run_all(in, out, [&](Walk walk) {
    const std::int64_t slot = slot_of(step.slots, walk.sequence);
    if (slot < 0) {
      if (walk.key_head == 0) general::fill_token(walk.team, in, out, walk.sequence, 0);
      return;
    }
    walk.sequence = slot;  // from here on it only selects the state
    run_forward(walk, step.states, {step.o, step.states});
  });
}

}  // namespace gdncheck::kernels::cpu
