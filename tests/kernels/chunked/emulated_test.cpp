#include <numeric>

#include "kernels/delta_rule/chunked/passes.hpp"
#include "kernels/gated_norm/gated_norm.hpp"
#include "tests/kernels/support/delta_rule_problem.hpp"

// The tensor-core kernels' own source, run on the CPU. It covers their maths, indexing, planning and
// barriers, but not wgmma or TMA.
namespace gdncheck::kernels::testing {
namespace {

namespace kernel = cuda::chunked;

constexpr int processors = 6;

template <class Place>
auto place_in(Device& device, Place place) {
  kernel::Arena measuring;
  place(measuring);
  kernel::Arena arena(device.scratch(measuring.used()));
  return place(arena);
}

template <class Passes>
Results run_passes(const DeltaRuleProblem& problem, bool inference = false,
                   const kernel::OutputNorm& norm = {}) {
  Device device(problem.shape.setup);
  const DeltaRuleArguments placed = problem.arguments(device, inference);
  const DeltaRuleInputs& in = placed.in;
  const DeltaRuleGradients& gradients = placed.gradients;
  const auto saved = inference
                         ? kernel::Saved{}
                         : place_in(device, [&](auto& arena) { return kernel::place_saved(arena, in); });
  const auto scratch =
      place_in(device, [&](auto& arena) { return kernel::place_gradient_scratch(arena, in, processors); });
  const auto pass = [&](kernel::Direction direction, const float* entry, float* exit) {
    const auto plan =
        place_in(device, [&](auto& arena) { return kernel::place_plan(arena, in, direction, processors); });
    return kernel::Pass{in, direction, plan, saved, entry, exit, norm};
  };
  Results results = device.run([&](Stream stream) {
    Passes::forward(pass(kernel::Direction::forward, in.initial_state, placed.out.final_state), placed.out,
                    stream);
    if (inference) return;
    Passes::backward(pass(kernel::Direction::backward, gradients.d_final_state, gradients.d_initial_state),
                     gradients, scratch, stream);
  });
  if (inference) return results;
  for (const auto& [name, by_head] : {std::pair{"dg", scratch.d_log_decay}, {"dbeta", scratch.d_beta}}) {
    Data& data = results.at(name);
    data.fill(0, data.rows, 0);
    for (std::int64_t token = 0; token < problem.shape.batch.covered(); ++token) {
      for (std::int64_t head = 0; head < data.width; ++head)
        data[token][head] = by_head[head * data.rows + token];
    }
  }
  return results;
}

Results emulate(const DeltaRuleProblem& problem) {
  using kernel::Passes, kernel::Precision;
  if (problem.shape.dtype == DType::f16)
    return run_passes<Passes<kernel::MmaBackend, Precision::fp16>>(problem);
  if (!problem.shape.l2norm) return run_passes<Passes<kernel::MmaBackend, Precision::bf16>>(problem);
  return run_passes<Passes<kernel::HopperBackend, Precision::bf16_in_fp16>>(problem);
}

std::vector<DeltaRuleCase> cases() {
  const Batch few{{150, 3}};
  std::vector<DeltaRuleCase> all{
      {.name = "edges", .batch = {{63, 0, 65, 1, 128}, 3}, .value_heads = 3},
      {.name = "without_states", .batch = {{2, 0, 130, 64}}, .value_heads = 2, .states = false},
      {.name = "tiny",
       .batch = {{16, 1, 17, 0, 9, 8, 2}, 3},
       .value_heads = 3,
       .decay = Decay::resets,
       .states = false},
      {.name = "tiny_fp16",
       .batch = {{16, 5}},
       .dtype = DType::f16,
       .value_heads = 2,
       .key_dim = 24,
       .value_dim = 72,
       .states = false,
       .l2norm = false},
      {.name = "tiny_repeated_keys",
       .batch = {{16, 16}},
       .value_heads = 1,
       .decay = Decay::none,
       .states = false,
       .repeated_keys = true},
      {.name = "fp16_small_heads",
       .batch = few,
       .dtype = DType::f16,
       .value_heads = 2,
       .key_dim = 24,
       .value_dim = 72},
      {.name = "fp16_without_l2norm", .batch = few, .dtype = DType::f16, .value_heads = 1, .l2norm = false},
      {.name = "without_l2norm", .batch = few, .value_heads = 2, .l2norm = false},
      {.name = "strong_decay", .batch = few, .value_heads = 1, .decay = Decay::strong},
      {.name = "infinite_decay", .batch = few, .value_heads = 1, .decay = Decay::resets},
      {.name = "repeated_keys", .batch = few, .value_heads = 1, .decay = Decay::none, .repeated_keys = true},
      {.name = "huge_values", .batch = few, .value_heads = 1, .value_size = 1e9, .gradient_size = 1e-12},
      {.name = "tiny_betas", .batch = few, .value_heads = 1, .states = false, .beta_size = 1e-5},
      {.name = "betas_up_to_2", .batch = few, .value_heads = 1, .beta_size = 2},
      {.name = "cut_with_slow_and_fast_heads", .batch = {{2060}}, .value_heads = 2},
      {.name = "cut_into_pieces", .batch = {{2060}}, .value_heads = 3},
  };
  for (DeltaRuleCase& one : all) one.key_heads = 1;
  return all;
}

class EmulatedDeltaRule : public ::testing::TestWithParam<DeltaRuleCase> {};

TEST_P(EmulatedDeltaRule, MatchesTheRecurrence) {
  const DeltaRuleProblem problem(GetParam());
  expect_close(emulate(problem), recurrence(problem), [](const std::string& name, const Data& /*result*/) {
    return tensor_core_limit(name, GetParam().dtype);
  });
}

// These inputs magnify all rounding. Merging C's blocks with one term left unrounded would give 8.6e-3.
TEST(EmulatedDeltaRuleOutput, LosesLittleToRepeatedKeysWithLargeBetas) {
  const DeltaRuleProblem problem({.batch = {{150, 3}},
                                  .dtype = DType::f16,
                                  .key_heads = 1,
                                  .value_heads = 2,
                                  .states = false,
                                  .repeated_keys = true,
                                  .beta_size = 1.9});
  expect_close({{"o", emulate(problem).at("o")}}, {{"o", recurrence(problem).at("o")}},
               [](const std::string& /*name*/, const Data& /*result*/) { return 6.5e-3; });
}

// The output then leaves through other buffers.
TEST(EmulatedDeltaRuleOutput, IsTheSameWhenNothingIsSaved) {
  using Passes = kernel::Passes<kernel::HopperBackend, kernel::Precision::bf16_in_fp16>;
  const DeltaRuleProblem problem({.batch = {{330}}, .key_heads = 1, .value_heads = 1});
  const Data saving = run_passes<Passes>(problem).at("o");
  const Data inference = run_passes<Passes>(problem, /*inference=*/true).at("o");
  EXPECT_TRUE(std::equal(saving[0], saving[saving.rows], inference[0]));
}

/// Gives q and k as the mixer's conv leaves them.
void make_unit_length(Data& rows) {
  for (std::int64_t token = 0; token < rows.rows; ++token) {
    const double length = std::sqrt(std::inner_product(rows[token], rows[token + 1], rows[token], 0.0));
    std::for_each(rows[token], rows[token + 1], [&](double& value) { value /= length; });
  }
  rows.dtype = DType::f16;
  rows.round();
}

template <class Passes>
void expect_normed_output(DeltaRuleCase shape) {
  shape.key_heads = 1;
  shape.states = false;
  DeltaRuleProblem problem(shape);
  make_unit_length(problem.q);
  make_unit_length(problem.k);
  Data o = recurrence(problem).at("o");
  o.dtype = DType::f32;
  Random random(4);
  const Data z = random.normal(o.rows, o.width, shape.dtype, 2);
  Data wide_z = z;
  wide_z.dtype = DType::f32;
  const Data weight = random.normal(1, shape.value_dim, DType::f32);

  Device device({});
  const GatedNormInputs in{.tokens = o.rows,
                           .heads = shape.value_heads,
                           .dim = shape.value_dim,
                           .dtype = DType::f32,
                           .epsilon = 1e-4F,
                           .x = device.tokens(o),
                           .z = device.tokens(wide_z),
                           .weight = device.parameter(weight)};
  const kernel::OutputNorm norm{in.weight, in.weight_dtype, 1 / static_cast<float>(in.dim), in.epsilon,
                                device.tokens(z)};
  const OutputRows y = device.token_result("o", o);
  expect_close(
      run_passes<Passes>(problem, /*inference=*/true, norm),
      device.run([&](Stream) { cpu::gated_norm_forward(in, y); }),
      [&](const std::string& name, const Data& /*result*/) { return tensor_core_limit(name, shape.dtype); });
}

TEST(EmulatedMixer, AppliesTheGatedNorm) {
  using Deep = kernel::Passes<kernel::HopperBackend, kernel::Precision::bf16_in_fp16>;
  using Shallow = kernel::Passes<kernel::MmaBackend, kernel::Precision::fp16>;
  expect_normed_output<Deep>({.batch = {{330, 3, 0, 65, 16, 17}, 2}, .value_heads = 3});
  expect_normed_output<Deep>({.batch = {{20}}, .value_heads = 1});
  expect_normed_output<Deep>({.batch = {{1400}}, .value_heads = 2});
  expect_normed_output<Shallow>(
      {.batch = {{200, 9, 70}}, .dtype = DType::f16, .value_heads = 3, .value_dim = 72});
}

// Otherwise rounding errors would flow back through a model from tokens that have no loss.
TEST(EmulatedDeltaRuleGradients, AreExactlyZeroAfterTheLastCotangent) {
  constexpr int silent_from = 91;
  DeltaRuleProblem problem({.batch = {{150}}, .key_heads = 1, .value_heads = 2, .states = false});
  problem.d_o.fill(silent_from, problem.d_o.rows, 0);
  Results results = emulate(problem);
  results.erase("o");
  for (const auto& [name, data] : results) {
    EXPECT_TRUE(std::all_of(data[silent_from], data[data.rows], [](double value) { return value == 0; }))
        << name;
    EXPECT_NE(*data[silent_from - 1], 0) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(, EmulatedDeltaRule, ::testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace gdncheck::kernels::testing
