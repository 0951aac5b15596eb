// The oracle against HuggingFace transformers. To renew the committed outputs:
//     REGENERATE=1 build/references_test --gtest_filter='HuggingFace.Live*'
#include <fmt/format.h>

#include <cstdlib>

#include "references/checkpoint/checkpoint.hpp"
#include "references/checkpoint/safetensors.hpp"
#include "tests/references/support.hpp"

namespace gdncheck::references {
namespace {

namespace fs = std::filesystem;

std::map<std::string, ModelJob> jobs() {
  const std::vector<std::int64_t> lengths = {40, 1, 70};
  const std::vector<Grid> grids = {{1, 4, 6}, {2, 2, 4, true}, {1, 14, 2}};
  ModelConfig text = preset("tiny");
  text.vision.reset();
  text.tied_embeddings = false;
  ModelConfig next = preset("tiny-next");
  next.moe = MoeConfig{.experts = 5, .top_k = 3, .width = 8, .shared_width = 24, .renormalise = false};
  return {{"text", seeded_job(text, lengths)},
          {"vision", seeded_job(preset("tiny"), lengths, grids)},
          {"moe", seeded_job(preset("tiny-moe"), lengths, grids)},
          {"next", seeded_job(next, lengths)}};
}

NamedTensors oracle_outputs(const ModelJob& job) {
  ModelOutputs outputs = run_model(job);
  outputs.gradients["logits"] = outputs.logits;
  return outputs.gradients;
}

/// Each tensor summed into a prime number of buckets: small enough to commit, yet every element counts.
NamedTensors folded(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    const std::int64_t buckets = std::min<std::int64_t>(name == "logits" ? 1009 : 61, tensor.numel());
    const at::Tensor sums = at::zeros({buckets}, at::kDouble);
    tensor = sums.index_add_(0, at::arange(tensor.numel()) % buckets, tensor.flatten().to(at::kDouble))
                 .to(at::kFloat);
  }
  return tensors;
}

void expect_agreement(const NamedTensors& oracle, const NamedTensors& huggingface) {
  EXPECT_EQ(oracle.size(), huggingface.size());
  std::map<double, double> worst_by_limit;
  for (const auto& [name, expected] : huggingface) {
    const bool is_gate = name.ends_with("A_log") || name.ends_with("dt_bias");
    const double gradient_limit = is_gate ? 1e-3 : 1e-4;
    const double limit = name == "logits" ? 2e-5 : gradient_limit;
    const double error = relative_error(oracle.at(name), expected);
    EXPECT_LE(error, limit) << name;
    worst_by_limit[limit] = std::max(worst_by_limit[limit], error);
  }
  for (const auto& [limit, worst] : worst_by_limit) fmt::print("  {:.1e} of {:.0e}", worst, limit);
  fmt::print("\n");
}

fs::path committed(const std::string& name) {
  return fs::path(HUGGINGFACE) / "outputs" / (name + ".safetensors");
}

void write_job(const fs::path& folder, const ModelJob& job) {
  const PackedBatch& batch = job.batch;
  NamedTensors tensors = {{"tokens", batch.tokens},
                          {"labels", batch.labels},
                          {"loss_weights", batch.loss_weights},
                          {"offsets", index_tensor(batch.offsets, at::kCPU)}};
  std::vector<std::int64_t> grids;
  for (const Grid& grid : batch.grids)
    grids.insert(grids.end(), {grid.frames, grid.height, grid.width, grid.is_video});
  if (!grids.empty()) {
    tensors["grids"] = index_tensor(grids, at::kCPU).view({-1, 4});
    tensors["pixel_values"] = batch.pixel_values;
  }
  write_checkpoint(folder, job.config, job.weights);
  write_safetensors(folder / "batch.safetensors", tensors);
}

TEST(HuggingFace, LiveOutputsAndCheckpointsAgree) {
  const ScratchFolder scratch;
  std::string command = fmt::format("'{}' '{}/reference.py'", PYTHON, HUGGINGFACE);
  for (const auto& [name, job] : jobs()) {
    write_job(scratch.path / name, job);
    command += fmt::format(" '{}'", (scratch.path / name).string());
  }
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)

  for (const auto& [name, job] : jobs()) {
    SCOPED_TRACE(name);
    Metadata versions;
    const NamedTensors live = canonical_tensors(
        read_safetensors(scratch.path / name / "outputs.safetensors", &versions), job.config);
    expect_agreement(oracle_outputs(job), live);
    if (std::getenv("REGENERATE") != nullptr) write_safetensors(committed(name), folded(live), versions);

    const fs::path resaved = scratch.path / name / "resaved";
    EXPECT_TRUE(fs::exists(resaved / "model.safetensors.index.json"));
    EXPECT_EQ(config_json(read_config(resaved)), config_json(job.config));
    expect_close(read_weights(resaved, job.config), job.weights, 0);
  }
}

TEST(HuggingFace, CommittedOutputsAgree) {
  for (const auto& [name, job] : jobs()) {
    SCOPED_TRACE(name);
    expect_agreement(folded(oracle_outputs(job)), read_safetensors(committed(name)));
  }
}

}  // namespace
}  // namespace gdncheck::references
