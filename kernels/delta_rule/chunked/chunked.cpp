#include "kernels/delta_rule/chunked/chunked.hpp"

#include <limits>

#include "kernels/common/arguments.hpp"
#include "kernels/common/cuda_check.hpp"
#include "kernels/delta_rule/chunked/passes.hpp"
#include "kernels/delta_rule/gate_gradients.hpp"
#include "kernels/delta_rule/validate.hpp"

namespace gdncheck::kernels::cuda::chunked {
namespace {

template <class Element>
bool aligned(TokenRows<Element> rows) {
  return reinterpret_cast<std::uintptr_t>(rows.data) % 16 == 0 && rows.stride % 8 == 0 &&
         rows.stride < 1 << 28;
}

bool fits_tile(int head_size) { return head_size <= kHeadSize && head_size % 8 == 0; }

template <class Backend, class Call>
void with_precision(const DeltaRuleInputs& in, Call call) {
  if (in.dtype == DType::f16) {
    call(Passes<Backend, Precision::fp16>{});
  } else if (in.l2norm) {
    call(Passes<Backend, Precision::bf16_in_fp16>{});
  } else {
    call(Passes<Backend, Precision::bf16>{});
  }
}

template <class Call>
void with_passes(DeltaRulePath path, const DeltaRuleInputs& in, Call call) {
  if (path == DeltaRulePath::hopper) {
    with_precision<HopperBackend>(in, call);
  } else {
    with_precision<MmaBackend>(in, call);
  }
}

struct BackwardScratch {
  Plan plan;
  GradientScratch gradients;
  void* gates;
};

BackwardScratch place_backward_scratch(Arena& arena, const DeltaRuleInputs& in) {
  const int processors = multiprocessor_count();
  return {place_plan(arena, in, Direction::backward, processors),
          place_gradient_scratch(arena, in, processors),
          arena.take<char>(static_cast<std::int64_t>(gate_gradients_scratch(in)))};
}

void launch_forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out, const OutputNorm& norm,
                    const DeltaRuleLaunch& launch) {
  require(aligned(out.o), delta_rule_name, "the rows of o must be aligned to 16 bytes, like those of v");
  Arena saved(launch.saved);
  Arena scratch(launch.scratch);
  const Pass pass{.in = in,
                  .direction = Direction::forward,
                  .plan = place_plan(scratch, in, Direction::forward, multiprocessor_count()),
                  .saved = place_saved(saved, in),
                  .entry = in.initial_state,
                  .exit = out.final_state,
                  .norm = norm};
  with_passes(launch.path, in, [&](auto passes) { passes.forward(pass, out, launch.stream); });
}

}  // namespace

bool supports(DeltaRulePath path, const DeltaRuleInputs& in) {
  // Tokens and runs are counted in 32 bits, with room for the tickets that idle blocks draw.
  constexpr std::int64_t kMostCounted = std::numeric_limits<int>::max() / 2;
  const bool countable = std::max(in.packing.tokens, in.packing.sequences * in.value_heads) < kMostCounted;
  if (in.dtype == DType::f32 || !fits_tile(in.key_dim) || !fits_tile(in.value_dim) || !countable)
    return false;
  if (!aligned(in.q) || !aligned(in.k) || !aligned(in.v)) return false;
  const int generation = device_attribute(cudaDevAttrComputeCapabilityMajor);
  if (path == DeltaRulePath::hopper) return generation == 9;
  return generation >= 8 &&
         device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) >= MmaPipeline::kSharedBytes;
}

DeltaRuleMemory memory(const DeltaRuleInputs& in) {
  Arena saved;
  Arena forward_scratch;
  Arena backward_scratch;
  place_saved(saved, in);
  place_plan(forward_scratch, in, Direction::forward, multiprocessor_count());
  place_backward_scratch(backward_scratch, in);
  return {saved.used(), forward_scratch.used(), backward_scratch.used()};
}

void forward(const DeltaRuleInputs& in, const DeltaRuleOutputs& out, const DeltaRuleLaunch& launch) {
  launch_forward(in, out, {}, launch);
}

void forward_in_mixer(const DeltaRuleInputs& in, const GatedNormInputs& norm, OutputRows y,
                      const DeltaRuleLaunch& launch) {
  const float per_value = 1 / static_cast<float>(norm.dim);
  launch_forward(in, {y}, {norm.weight, norm.weight_dtype, per_value, norm.epsilon, norm.z}, launch);
}

void backward(const DeltaRuleInputs& in, const DeltaRuleGradients& gradients, const DeltaRuleLaunch& launch) {
  require(aligned(gradients.d_o) && aligned(gradients.dq) && aligned(gradients.dk) && aligned(gradients.dv),
          delta_rule_name,
          "the rows of d_o, dq, dk and dv must be aligned to 16 bytes, like those of q, k and v");
  require(gradients.d_initial_state == nullptr || in.initial_state != nullptr, delta_rule_name,
          "d_initial_state needs initial_state");
  Arena saved(launch.saved);
  Arena arena(launch.scratch);
  const BackwardScratch scratch = place_backward_scratch(arena, in);
  const Pass pass{.in = in,
                  .direction = Direction::backward,
                  .plan = scratch.plan,
                  .saved = place_saved(saved, in),
                  .entry = gradients.d_final_state,
                  .exit = gradients.d_initial_state};
  with_passes(launch.path, in,
              [&](auto passes) { passes.backward(pass, gradients, scratch.gradients, launch.stream); });
  finish_gate_gradients(in, gradients, scratch.gradients.d_log_decay, scratch.gradients.d_beta, scratch.gates,
                        launch.stream);
}

}  // namespace gdncheck::kernels::cuda::chunked
