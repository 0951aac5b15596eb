#include "tests/references/support.hpp"

#include <cmath>
#include <cstdlib>

#include "references/model/seeded_weights.hpp"

namespace gdncheck::references {

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  if (!actual.defined() || !expected.defined() || actual.sizes() != expected.sizes()) return INFINITY;
  const at::Tensor truth = expected.detach().to(at::kCPU, at::kDouble);
  const auto distance = (actual.detach().to(at::kCPU, at::kDouble) - truth).norm().item<double>();
  if (distance == 0) return 0;
  return std::isnan(distance) ? INFINITY : distance / truth.norm().item<double>();
}

void expect_close(const NamedTensors& actual, const NamedTensors& expected, double limit) {
  for (const auto& [name, tensor] : actual) EXPECT_TRUE(expected.contains(name)) << name << " is unexpected";
  for (const auto& [name, tensor] : expected) {
    EXPECT_LE(relative_error(actual.contains(name) ? actual.at(name) : at::Tensor(), tensor), limit) << name;
  }
}

void expect_close(const ModelOutputs& actual, const ModelOutputs& expected, double limit) {
  EXPECT_NEAR(actual.loss, expected.loss, limit * expected.loss);
  EXPECT_LE(relative_error(actual.output, expected.output), limit);
  if (expected.logits.defined()) {
    EXPECT_LE(relative_error(actual.logits, expected.logits), limit + 1e-7);
  }
  if (expected.d_hidden.defined()) {
    EXPECT_LE(relative_error(actual.d_hidden, expected.d_hidden), limit);
  }
  expect_close(actual.gradients, expected.gradients, limit);
  expect_close(actual.taps, expected.taps, limit);
  EXPECT_EQ(actual.tap_order, expected.tap_order);
}

Offsets offsets_of(const std::vector<std::int64_t>& lengths) {
  Offsets offsets = {0};
  for (const std::int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

ModelConfig preset(std::string_view name) {
  if (const auto config = find_preset(name)) return *config;
  throw std::invalid_argument("no such preset");
}

ModelJob seeded_job(const ModelConfig& config, const std::vector<std::int64_t>& lengths,
                    const std::vector<Grid>& grids) {
  constexpr std::int64_t kSpecialTokens = 4;
  PackedBatch batch{.offsets = offsets_of(lengths), .grids = grids};
  const std::int64_t tokens = batch.offsets.back();
  batch.tokens = Random(1, "tokens").integers({tokens}, config.vocabulary - kSpecialTokens);
  batch.labels = Random(1, "labels").integers({tokens}, config.vocabulary);
  batch.loss_weights = Random(1, "loss").uniform({tokens}, 0, 1);
  if (config.vision && !grids.empty()) {
    const VisionConfig& vision = *config.vision;
    std::int64_t row = 1;
    std::int64_t patches = 0;
    for (const Grid& grid : grids) {
      const std::int64_t cells = grid.height * grid.width / (vision.merge * vision.merge);
      for (std::int64_t frame = 0; frame < grid.frames; ++frame, row += cells + 1) {
        batch.tokens.narrow(0, row, cells).fill_(grid.is_video ? vision.video_token : vision.image_token);
      }
      patches += grid.frames * grid.height * grid.width;
    }
    batch.pixel_values = Random(1, "pixels").normal({patches, vision.patch_values()});
  }
  batch.positions = true_positions(config, batch.tokens, batch.offsets, grids);
  return {.config = config,
          .weights = seeded_weights(config, at::kBFloat16, 1),
          .batch = batch,
          .ops = reference_ops({})};
}

ModelJob with_precision(ModelJob job, const Precision& precision) {
  job.precision = precision;
  job.ops = reference_ops(precision);
  return job;
}

ScratchFolder::ScratchFolder() {
  std::string pattern = testing::TempDir() + "gdncheck-é-XXXXXX";
  path = mkdtemp(pattern.data());
}

}  // namespace gdncheck::references
