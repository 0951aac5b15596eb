#include "kernels/delta_rule/delta_rule.hpp"

#include <array>

#include "kernels/benchmarks/bench.hpp"
#include "kernels/common/elements.hpp"

// Names are delta_rule/PASS/PATH/HEADS/BATCH/DECAY. The pass "saving" is a forward that prepares for
// backward.
namespace gdncheck::kernels::benchmarks {
namespace {

/// g is minus a rate times softplus(normal). Heads take the four rates in turn.
using Rates = std::array<float, 4>;

DeltaRuleInputs make_inputs(Bench& bench, const Shape& shape, const Rates& rates) {
  const std::int64_t tokens = shape.tokens();
  return {.packing = bench.packing(shape),
          .key_heads = shape.key_heads,
          .value_heads = shape.value_heads,
          .key_dim = head_dim,
          .value_dim = head_dim,
          .scale = 0.0884F,
          .l2norm = true,
          .q = bench.input(tokens, shape.key_width()),
          .k = bench.input(tokens, shape.key_width()),
          .v = bench.input(tokens, shape.value_width()),
          .g = bench.input(tokens, shape.value_heads, DType::f32,
                           [&](float x, std::int64_t head) { return -rates[head % 4] * softplus(x); }),
          .beta = bench.input(tokens, shape.value_heads, DType::f32,
                              [](float x, std::int64_t) { return sigmoid(x); })};
}

void time_pass(Bench& bench, const std::string& pass, cuda::DeltaRulePath path, const Shape& shape,
               const Rates& rates) {
  const DeltaRuleInputs in = make_inputs(bench, shape, rates);
  const std::int64_t tokens = shape.tokens();
  const DeltaRuleOutputs out{bench.output(tokens, shape.value_width())};
  const bool backward = pass == "backward";
  DeltaRuleGradients gradients;
  if (backward) {
    gradients = {.d_o = bench.input(tokens, shape.value_width()),
                 .dq = bench.output(tokens, shape.key_width()),
                 .dk = bench.output(tokens, shape.key_width()),
                 .dv = bench.output(tokens, shape.value_width()),
                 .dg = bench.output(tokens, shape.value_heads, DType::f32),
                 .dbeta = bench.output(tokens, shape.value_heads, DType::f32)};
  }
  const std::int64_t input_bytes = 4 * shape.key_width() + 2 * shape.value_width() + 8L * shape.value_heads;
  const std::int64_t bytes = tokens * ((backward ? 2 : 1) * input_bytes + 2 * shape.value_width());
  if (!bench.on_gpu()) {
    bench.time(bytes, [&](Stream) {
      backward ? cpu::delta_rule_backward(in, gradients) : cpu::delta_rule_forward(in, out);
    });
  } else if constexpr (built_with_cuda) {
    const cuda::DeltaRuleMemory memory = cuda::delta_rule_memory(path, in);
    cuda::DeltaRuleLaunch launch{
        path, pass == "forward" ? nullptr : bench.memory(memory.saved),
        bench.memory(std::max(memory.forward_scratch, backward ? memory.backward_scratch : 0))};
    if (backward) cuda::delta_rule_forward(in, out, launch);
    bench.time(bytes, [&](Stream stream) {
      launch.stream = stream;
      backward ? cuda::delta_rule_backward(in, gradients, launch) : cuda::delta_rule_forward(in, out, launch);
    });
  }
}

void time_step(Bench& bench, int sequences) {
  Shape shape{"", 16, 32, {0, sequences}};
  DeltaRuleInputs in = make_inputs(bench, shape, {0.1F, 0.1F, 0.1F, 0.1F});
  in.packing = {sequences, sequences};
  const std::int64_t floats = shape.value_width() * head_dim;
  const DeltaRuleStep step{
      bench.output(sequences, shape.value_width()),
      static_cast<float*>(const_cast<void*>(bench.input(sequences, floats, DType::f32).data)),
      {sequences}};
  if constexpr (built_with_cuda)
    bench.time(sequences * floats * 8, [&](Stream stream) { cuda::delta_rule_step(in, step, stream); });
}

[[maybe_unused]] const bool registered = [] {
  using Path = cuda::DeltaRulePath;
  for (const auto& [target, path] : {std::pair<std::string, Path>{"hopper", Path::hopper},
                                     {"mma", Path::mma},
                                     {"general", Path::general},
                                     {"cpu", {}}}) {
    for (const Shape& shape : shapes()) {
      for (const auto& [decay, rates] : {std::pair<std::string, Rates>{"none", {}},
                                         {"mixed", {1e-3F, 3e-2F, 1, 0.1F}},
                                         {"strong", {4, 4, 4, 4}}}) {
        for (const std::string pass : {"forward", "saving", "backward"}) {
          add({"delta_rule", pass, target, shape.name, decay}, target != "cpu",
              [pass, path = path, rates = rates, &shape](Bench& bench) {
                time_pass(bench, pass, path, shape, rates);
              });
        }
      }
    }
  }
  for (const int sequences : {1, 16, 128}) {
    add({"delta_rule/step/cuda/16x32", std::to_string(sequences)}, true,
        [=](Bench& bench) { time_step(bench, sequences); });
  }
  return true;
}();

}  // namespace
}  // namespace gdncheck::kernels::benchmarks
