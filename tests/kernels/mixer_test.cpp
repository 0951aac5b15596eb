#include "kernels/mixer/mixer.hpp"

#include <cmath>

#include "tests/kernels/support/delta_rule_problem.hpp"
#include "tests/kernels/support/random_shapes.hpp"

// The fused mixer is held to the separate kernels, which their own tests hold to fp64.
#ifdef GDNCHECK_CUDA
namespace gdncheck::kernels::testing {
namespace {

constexpr int key_dim = 128;

struct MixerCase {
  std::string name;
  Batch batch;
  DType dtype = DType::bf16;
  DType weight_dtype = DType::f32;
  int key_heads = 1;
  int value_heads = 2;
  int value_dim = 128;
  Placement setup;
};

void PrintTo(const MixerCase& shape, std::ostream* out) {
  *out << shape.name;
}  // NOLINT(readability-identifier-naming)

struct MixerProblem {
  MixerProblem(MixerCase test_case, const std::string& target)
      : shape(std::move(test_case)), path(path_named(target)) {
    shape.setup.gpu = true;
    Random random(3);
    const std::int64_t tokens = shape.batch.tokens();
    z = random.normal(tokens, std::int64_t{shape.value_heads} * shape.value_dim, shape.dtype, 2);
    qkv = random.normal(tokens, 2 * key_channels() + z.width, shape.dtype);
    a = random.normal(tokens, shape.value_heads, shape.dtype);
    b = random.normal(tokens, shape.value_heads, shape.dtype);
    for (Data* data : {&qkv, &a, &b}) data->fill(shape.batch.covered(), tokens, NAN);
    conv_weight = random.normal(qkv.width, 4, shape.weight_dtype, 0.5);
    norm_weight = random.normal(1, shape.value_dim, shape.weight_dtype);
    a_log = dt_bias = random.normal(1, shape.value_heads, DType::f32);
    for (int head = 0; head < shape.value_heads; ++head) a_log[0][head] = head % 2 == 0 ? -8 : -2;
  }

  [[nodiscard]] std::int64_t key_channels() const { return std::int64_t{shape.key_heads} * key_dim; }

  MixerInputs place(Device& device) const {
    const Packing packing = device.packing(shape.batch);
    return {.conv = {.packing = packing,
                     .dtype = shape.dtype,
                     .channels = static_cast<int>(qkv.width),
                     .x = device.tokens(qkv),
                     .weight_dtype = shape.weight_dtype,
                     .weight = device.parameter(conv_weight)},
            .rule = {.packing = packing,
                     .dtype = shape.dtype,
                     .key_heads = shape.key_heads,
                     .value_heads = shape.value_heads,
                     .key_dim = key_dim,
                     .value_dim = shape.value_dim,
                     .scale = 0.11F,
                     .l2norm = true,
                     .g_dtype = shape.dtype,
                     .beta_dtype = shape.dtype,
                     .g = device.tokens(a),
                     .beta = device.tokens(b),
                     .a_log = static_cast<const float*>(device.parameter(a_log)),
                     .dt_bias = static_cast<const float*>(device.parameter(dt_bias)),
                     .beta_is_logit = true},
            .norm = {.tokens = packing.tokens,
                     .heads = shape.value_heads,
                     .dim = shape.value_dim,
                     .dtype = shape.dtype,
                     .epsilon = 1e-4F,  // large enough to show in the results
                     .z = device.tokens(z),
                     .weight_dtype = shape.weight_dtype,
                     .weight = device.parameter(norm_weight)}};
  }

  [[nodiscard]] bool is_fused() const {
    Device device(shape.setup);
    return cuda::fuses_mixer(path, place(device));
  }

  [[nodiscard]] Results fused() const {
    Device device(shape.setup);
    const MixerInputs in = place(device);
    const OutputRows y = device.token_result("y", z);
    void* const scratch = device.scratch(cuda::mixer_scratch(path, in));
    return device.run([&](Stream stream) { cuda::mixer_forward(path, in, y, scratch, stream); });
  }

  [[nodiscard]] Results separately() const {
    Device device(shape.setup);
    MixerInputs in = place(device);
    auto* const mixed = static_cast<std::uint16_t*>(device.scratch(2 * in.norm.tokens * qkv.width));
    const OutputRows o{device.scratch(2 * in.norm.tokens * z.width), z.width};
    in.rule.q = {mixed, qkv.width};
    in.rule.k = {mixed + key_channels(), qkv.width};
    in.rule.v = {mixed + 2 * key_channels(), qkv.width};
    in.norm.x = {o.data, o.stride};
    const OutputRows y = device.token_result("y", z);
    void* const conv_scratch = device.scratch(cuda::conv_forward_scratch(in.conv));
    void* const rule_scratch = device.scratch(cuda::delta_rule_memory(path, in.rule).forward_scratch);
    return device.run([&](Stream stream) {
      cuda::conv_forward(in.conv, {mixed, qkv.width}, conv_scratch, stream);
      cuda::delta_rule_forward(in.rule, {o}, {path, nullptr, rule_scratch, stream});
      cuda::gated_norm_forward(in.norm, y, stream);
    });
  }

  void expect_agreement(bool print = true) const {
    const auto limit = [&](const std::string& name, const Data& result) {
      return limit_for_few(tensor_core_limit(name, shape.dtype), result);
    };
    expect_close(fused(), separately(), limit, print);
  }

  MixerCase shape;
  cuda::DeltaRulePath path;
  Data qkv, z, a, b, conv_weight, norm_weight, a_log, dt_bias;
};

class FusedMixer : public OnTarget<MixerCase> {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (!IsSkipped() && !problem().is_fused()) GTEST_SKIP() << "not supported on this path or GPU";
  }

  [[nodiscard]] MixerProblem problem() const { return {test_case(), target()}; }
};

class FusedMixerOffsets : public FusedMixer {};
class RandomMixers : public RandomShapes {};

TEST_P(FusedMixer, MatchesTheSeparateKernels) { problem().expect_agreement(); }

TEST_P(FusedMixer, KeepsNeighboursApartWhateverItsMemoryHeld) {
  const Data clean = problem().fused().at("y");
  const std::vector<std::int64_t> offsets = test_case().batch.offsets();
  MixerProblem dirty = problem();
  dirty.shape.setup.poison = 0x7b;
  dirty.shape.setup.as_graph = true;
  for (std::size_t sequence = 1; sequence + 1 < offsets.size(); sequence += 2) {
    for (Data* data : {&dirty.qkv, &dirty.z, &dirty.a, &dirty.b})
      data->fill(offsets[sequence], offsets[sequence + 1], NAN);
  }
  const Data result = dirty.fused().at("y");
  for (std::size_t sequence = 0; sequence + 1 < offsets.size(); sequence += 2)
    EXPECT_TRUE(identical(result, clean, offsets[sequence], offsets[sequence + 1])) << sequence;
}

TEST_P(FusedMixerOffsets, AreRefusedWhenMalformed) {
  MixerProblem malformed = problem();
  malformed.shape.setup.poison = 0;
  for (const auto& offsets : malformed_offsets()) {
    malformed.shape.setup.offsets = offsets;
    expect_all_nan(malformed.fused());
  }
}

TEST_P(RandomMixers, MatchTheSeparateKernels) {
  if (!MixerProblem({.batch = {{1}}}, "mma").is_fused()) GTEST_SKIP() << "not supported on this GPU";
  for_each_seed([](Draw& draw) {
    MixerCase shape{.batch = draw.batch(1, 1500),
                    .dtype = draw.among({DType::bf16, DType::f16}),
                    .weight_dtype = draw.dtype(),
                    .key_heads = draw.between(1, 3)};
    shape.value_heads = shape.key_heads * draw.between(1, 3);
    shape.value_dim = draw.one_in(2) ? 128 : 8 * draw.between(1, 16);
    shape.setup = draw.placement(shape.batch, true);
    shape.setup.gap = 8 * draw.between(0, 2);
    for (const char* target : {"mma", "hopper"}) {
      const MixerProblem problem(shape, target);
      SCOPED_TRACE(::testing::Message() << target << ' ' << shape.batch << ' ' << shape.setup);
      if (problem.is_fused()) problem.expect_agreement(false);
    }
  });
}

std::vector<MixerCase> cases() {
  return {{.name = "small_edges", .batch = {{63, 0, 65, 1, 200, 16, 17}, 3}},
          {.name = "small_fp16",
           .batch = {{130, 5, 64}, 1},
           .dtype = DType::f16,
           .weight_dtype = DType::f16,
           .value_heads = 3,
           .value_dim = 72},
          {.name = "cut", .batch = {{2600, 70, 2100}}, .weight_dtype = DType::bf16},
          {.name = "full_gpu",
           .batch = {{300, 2, 70, 129}},
           .key_heads = 2,
           .value_heads = 4,
           .setup = {.copies = 60}}};
}

auto paths() { return ::testing::Values("mma", "hopper"); }

INSTANTIATE_TEST_SUITE_P(, FusedMixer, ::testing::Combine(::testing::ValuesIn(cases()), paths()),
                         target_and_case);
INSTANTIATE_TEST_SUITE_P(, FusedMixerOffsets,
                         ::testing::Combine(::testing::Values(MixerCase{.name = "small_malformed",
                                                                        .batch = {{30, 30, 40}}}),
                                            paths()),
                         target_and_case);
INSTANTIATE_TEST_SUITE_P(, RandomMixers,
                         ::testing::Combine(::testing::Values(0, 100, 200), ::testing::Values("gpu")),
                         target_and_seeds);

}  // namespace
}  // namespace gdncheck::kernels::testing
#endif
