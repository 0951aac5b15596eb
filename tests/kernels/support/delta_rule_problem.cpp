#include "tests/kernels/support/delta_rule_problem.hpp"

#include <cmath>

namespace gdncheck::kernels::testing {
namespace {

double mixed_rate(std::int64_t head) { return std::array{1e-3, 3e-2, 1.0, 0.1}[head % 4]; }

/// Turns normal samples into g and beta.
void shape_gates(DeltaRuleProblem& problem) {
  const Decay decay = problem.shape.decay;
  for (std::int64_t token = 0; token < problem.g.rows; ++token) {
    for (std::int64_t head = 0; head < problem.g.width; ++head) {
      double& g = problem.g[token][head];
      double& beta = problem.beta[token][head];
      const bool resets = decay == Decay::resets && g > 1.8;
      g = decay == Decay::strong ? g - 8 : -mixed_rate(head) * std::log1p(std::exp(g));
      if (decay == Decay::none) g = 0;
      if (resets) g = -std::numeric_limits<double>::infinity();
      beta = problem.shape.beta_size * (problem.shape.repeated_keys ? 0.835 : 1 / (1 + std::exp(-beta)));
    }
  }
  problem.g.round();
  problem.beta.round();
}

DeltaRuleInputs shapes_of(const DeltaRuleProblem& problem) {
  const DeltaRuleCase& shape = problem.shape;
  const InputRows key_rows{nullptr, problem.k.width + shape.setup.gap};
  return {.packing = {1, 1},
          .dtype = shape.dtype,
          .key_heads = shape.key_heads,
          .value_heads = shape.value_heads,
          .key_dim = shape.key_dim,
          .value_dim = shape.value_dim,
          .scale = problem.scale,
          .l2norm = shape.l2norm,
          .q = key_rows,
          .k = key_rows,
          .v = {nullptr, problem.v.width + shape.setup.gap},
          .g_dtype = problem.g.dtype,
          .beta_dtype = problem.beta.dtype,
          .beta_is_logit = shape.decay == Decay::raw};
}

DeltaRuleInputs place(const DeltaRuleProblem& problem, Device& device) {
  DeltaRuleInputs in = shapes_of(problem);
  in.packing = device.packing(problem.shape.batch);
  in.q = device.tokens(problem.q);
  in.k = device.tokens(problem.k);
  in.v = device.tokens(problem.v);
  in.g = device.tokens(problem.g);
  in.beta = device.tokens(problem.beta);
  in.a_log = static_cast<const float*>(device.parameter(problem.a_log));
  in.dt_bias = static_cast<const float*>(device.parameter(problem.dt_bias));
  return in;
}

Device device_for(Placement setup, bool gpu) {
  setup.gpu = gpu;
  return Device(std::move(setup));
}

}  // namespace

cuda::DeltaRulePath path_named(const std::string& target) {
  if (target == "hopper") return cuda::DeltaRulePath::hopper;
  return target == "mma" ? cuda::DeltaRulePath::mma : cuda::DeltaRulePath::general;
}

DeltaRuleProblem::DeltaRuleProblem(DeltaRuleCase test_case) : shape(std::move(test_case)) {
  Random random(1);
  const std::int64_t tokens = shape.batch.tokens();
  const std::int64_t key_width = std::int64_t{shape.key_heads} * shape.key_dim;
  const std::int64_t value_width = std::int64_t{shape.value_heads} * shape.value_dim;
  q = random.normal(tokens, key_width, shape.dtype);
  k = random.normal(tokens, key_width, shape.dtype, shape.l2norm ? 1 : 0.8 / std::sqrt(shape.key_dim));
  for (std::int64_t token = 0; shape.repeated_keys && token < tokens; ++token) {
    if (token % 100 != 0) std::copy_n(k[token - 1], key_width, k[token]);
  }
  v = random.normal(tokens, value_width, shape.dtype, shape.value_size);
  d_o = random.normal(tokens, value_width, shape.dtype, shape.gradient_size);
  const DType gate_type = shape.gate_dtype.value_or(shape.decay == Decay::raw ? shape.dtype : DType::f32);
  g = random.normal(tokens, shape.value_heads, gate_type);
  beta = random.normal(tokens, shape.value_heads, gate_type);
  if (shape.decay == Decay::raw) {
    a_log = dt_bias = random.normal(1, shape.value_heads, DType::f32);
    for (int head = 0; head < shape.value_heads; ++head) a_log[0][head] = std::log(mixed_rate(head));
    a_log.round();
  } else {
    shape_gates(*this);
  }
  if (shape.states) {
    initial_state = random.normal(shape.batch.sequences(), value_width * shape.key_dim, DType::f32,
                                  0.3 * shape.value_size);
    d_final_state = random.normal(shape.batch.sequences(), value_width * shape.key_dim, DType::f32,
                                  0.03 * shape.gradient_size);
    if (shape.starts_from_zero) initial_state = {};
    if (shape.drops_final_state) d_final_state = {};
  }
  for (Data* data : {&q, &k, &v, &g, &beta, &d_o}) data->fill(shape.batch.covered(), tokens, NAN);
}

bool DeltaRuleProblem::runs_on(const std::string& target) const {
  if constexpr (built_with_cuda) {
    if (target != "cpu") return cuda::supports(path_named(target), shapes_of(*this));
  }
  return target == "cpu";
}

DeltaRuleArguments DeltaRuleProblem::arguments(Device& device, bool inference) const {
  DeltaRuleInputs in = place(*this, device);
  in.initial_state = static_cast<const float*>(device.states(initial_state));
  const DeltaRuleOutputs out{device.token_result("o", v),
                             static_cast<float*>(device.state_result("final_state", d_final_state))};
  if (inference) return {in, out};
  return {in,
          out,
          {.d_o = device.tokens(d_o),
           .d_final_state = static_cast<const float*>(device.states(d_final_state)),
           .dq = device.token_result("dq", q),
           .dk = device.token_result("dk", k),
           .dv = device.token_result("dv", v),
           .dg = device.token_result("dg", g),
           .dbeta = device.token_result("dbeta", beta),
           .d_a_log = device.parameter_result("d_a_log", a_log),
           .d_dt_bias = device.parameter_result("d_dt_bias", dt_bias),
           .d_initial_state = static_cast<float*>(device.state_result("d_initial_state", initial_state))}};
}

Results DeltaRuleProblem::run(const std::string& target, bool inference) const {
  Device device = device_for(shape.setup, target != "cpu");
  const DeltaRuleArguments placed = arguments(device, inference);
  const DeltaRuleInputs& in = placed.in;
  if constexpr (built_with_cuda) {
    if (target != "cpu") {
      const cuda::DeltaRulePath path = path_named(target);
      const cuda::DeltaRuleMemory memory = cuda::delta_rule_memory(path, in);
      void* const saved = inference ? nullptr : device.scratch(memory.saved);
      void* const forward_scratch = device.scratch(memory.forward_scratch);
      void* const backward_scratch = inference ? nullptr : device.scratch(memory.backward_scratch);
      return device.run([&](Stream stream) {
        cuda::delta_rule_forward(in, placed.out, {path, saved, forward_scratch, stream});
        if (!inference)
          cuda::delta_rule_backward(in, placed.gradients, {path, saved, backward_scratch, stream});
      });
    }
  }
  return device.run([&](Stream) {
    cpu::delta_rule_forward(in, placed.out);
    if (!inference) cpu::delta_rule_backward(in, placed.gradients);
  });
}

Results DeltaRuleProblem::step(bool gpu, const std::vector<std::int64_t>& slots) const {
  Device device = device_for(shape.setup, gpu);
  DeltaRuleInputs in = place(*this, device);
  in.packing.offsets = nullptr;
  const DeltaRuleStep results{device.token_result("o", v),
                              static_cast<float*>(device.updated("final_state", initial_state)),
                              device.slots(initial_state.rows, slots)};
  return device.run([&]([[maybe_unused]] Stream stream) {
    if (!gpu) {
      cpu::delta_rule_step(in, results);
    } else if constexpr (built_with_cuda) {
      cuda::delta_rule_step(in, results, stream);
    }
  });
}

double tensor_core_limit(const std::string& name, DType dtype) {
  const bool is_gate = name == "dg" || name == "dbeta" || name == "d_a_log" || name == "d_dt_bias";
  return (dtype == DType::bf16 ? 5e-3 : 2e-3) * (is_gate ? 2 : 1);
}

}  // namespace gdncheck::kernels::testing
