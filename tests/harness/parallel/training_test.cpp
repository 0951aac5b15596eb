#include <cmath>

#include "harness/parallel/decoding.hpp"
#include "references/model/optimizer.hpp"
#include "references/model/parameters.hpp"
#include "tests/references/support.hpp"

namespace gdncheck {
namespace {

using namespace references;

const std::vector<Layout> kLayouts = {{}, {.tp = 8}, {.tp = 2, .sp = true, .cp = 2, .pp = 2}};

TEST(Optimizer, EveryLayoutTakesTheUnshardedStep) {
  ModelJob job = seeded_job(preset("tiny"), {24, 8}, {{1, 4, 6}});
  job.frozen = {"model.language_model.layers.1.linear_attn.in_proj_z.weight"};
  const ModelOutputs whole = run_model(job);
  double squares = 0;
  for (const auto& [name, gradient] : whole.gradients) squares += gradient.square().sum().item<double>();
  const double norm = std::sqrt(squares);
  const AdamW optimizer{.parameters = static_cast<double>(parameter_elements(job.config))};
  NamedTensors expected;
  for (const auto& [name, gradient] : whole.gradients) {
    expected[name] = optimizer.step(job.weights.at(name).to(at::kDouble), gradient, norm);
  }

  job.steps_optimizer = true;
  for (const Layout& layout : kLayouts) {
    job.layout = layout;
    const OptimizerStep step = run_sharded(job).step.value();
    EXPECT_NEAR(step.loss, whole.loss, 1e-9);
    EXPECT_THAT(step.gradient_norms, testing::Each(testing::DoubleNear(norm, 1e-9)));
    expect_close(step.weights.front(), expected, 1e-12);
  }
}

TEST(Optimizer, FollowsAdamWsEquations) {
  const at::Tensor one = at::zeros({1}, at::kDouble) + 1;
  // The gradient 6 is clipped to 0.6: m = 0.06, v = 0.95 / 4 + 0.05 x 0.36.
  EXPECT_NEAR(AdamW{.parameters = 4}.step(2 * one, 6 * one, 10).item<double>(),
              2 - 0.01 * (0.06 / (std::sqrt(0.2555) + 1e-8) + 0.1 * 2), 1e-15);
}

TEST(Export, EveryLayoutGivesTheWeightsBack) {
  for (const char* name : {"tiny", "tiny-next"}) {
    ModelJob job = seeded_job(preset(name), {8});
    job.exports_weights = true;
    for (const Layout& layout : kLayouts) {
      job.layout = layout;
      expect_close(run_sharded(job).exported_weights, job.weights, 0);
    }
  }
}

TEST(Decoding, EqualsOneFullPassWhereverItIsSplit) {
  for (const char* name : {"tiny", "tiny-moe"}) {
    ModelJob job = seeded_job(preset(name), {30, 1, 0, 72}, {{1, 4, 6}});
    const at::Tensor whole = run_model(job).logits;
    job.layout = {.tp = 2, .pp = 2};
    for (const Decoding decoding : {Decoding{1, 4}, {3, 0}, {64, 2}, {69, 100}, {100, 1}}) {
      EXPECT_LE(relative_error(decode_logits(job, decoding), whole), 1e-7) << decoding.prefill;
    }
  }
}

TEST(Decoding, ADroppedStateIsExactUpToTheSplitAndWrongAfterIt) {
  ModelJob job = seeded_job(preset("tiny"), {12});
  const at::Tensor whole = run_model(job).logits;
  job.ops.delta_rule = [real = job.ops.delta_rule](DeltaRuleArgs args) {
    args.initial_state.reset();
    return real(args);
  };
  const at::Tensor decoded = decode_logits(job, {5, 2});
  EXPECT_LE(relative_error(decoded.slice(0, 0, 5), whole.slice(0, 0, 5)), 1e-7);
  EXPECT_GT(relative_error(decoded[5], whole[5]), 0.1);
}

}  // namespace
}  // namespace gdncheck
