#include "references/model/vision.hpp"

#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>

#include <cmath>

#include "references/aten.hpp"
#include "references/model/layer.hpp"
#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

constexpr double kNormEpsilon = 1e-6;
constexpr double kRotaryTheta = 1e4;

/// Where each patch lies. Patches come frame by frame, and within a frame by merge block.
struct Patches {
  Offsets frames = {0};
  at::Tensor cells;  // [patches, 2]: row and column
  at::Tensor last;   // [patches, 2]: the last row and column of its frame
};

Patches lay_out(const std::vector<Grid>& grids, std::int64_t merge, at::Device device) {
  Patches patches;
  std::vector<std::int64_t> table;
  for (const Grid& grid : grids) {
    const std::int64_t area = grid.height * grid.width;
    const std::int64_t blocks_across = grid.width / merge;
    for (std::int64_t frame = 0; frame < grid.frames; ++frame) {
      patches.frames.push_back(patches.frames.back() + area);
      for (std::int64_t patch = 0; patch < area; ++patch) {
        const std::int64_t block = patch / (merge * merge);
        table.insert(table.end(),
                     {block / blocks_across * merge + patch / merge % merge,
                      block % blocks_across * merge + patch % merge, grid.height - 1, grid.width - 1});
      }
    }
  }
  const auto columns = index_tensor(table, device).view({-1, 4}).chunk(2, 1);
  patches.cells = columns[0];
  patches.last = columns[1];
  return patches;
}

class Tower {
 public:
  Tower(const Rank& rank, const VisionConfig& vision, const Shards& weights)
      : rank_(rank),
        p_(rank.precision),
        vision_(vision),
        weights_(weights),
        patches_(lay_out(rank.job.batch.grids, vision.merge, rank.job.device)) {
    const at::Tensor cells = p_.widen(patches_.cells).unsqueeze(2);
    const at::Tensor frequencies = rotary_frequencies(kRotaryTheta, vision.hidden / vision.heads / 4);
    angles_ = (cells * frequencies.to(cells.options())).flatten(1);
  }

  [[nodiscard]] at::Tensor run(const at::Tensor& pixels) const {
    const std::vector<std::int64_t> shape = {patches_.frames.back(), vision_.patch_values()};
    if (!pixels.defined() || pixels.sizes() != shape) {
      refuse("the grids need pixel_values of {} patches x {} values", shape[0], shape[1]);
    }
    at::Tensor x =
        p_.store(linear(p_.load(pixels.to(rank_.job.device)), "patch_embed.proj") + learned_positions());
    for (std::int64_t index = 0; index < vision_.depth; ++index) {
      const std::string block = fmt::format("blocks.{}.", index);
      x = p_.store(x + attention(norm(x, block + "norm1"), block + "attn."));
      x = p_.store(x + mlp(norm(x, block + "norm2"), block + "mlp.", "tanh"));
    }
    const std::int64_t joined = vision_.hidden * vision_.merge * vision_.merge;
    return mlp(norm(x, "merger.norm").view({-1, joined}), "merger.", "none");
  }

 private:
  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const std::string& name) const {
    return rank_.ops.linear(x, weights_[name + ".weight"].flatten(1), weights_[name + ".bias"]);
  }

  [[nodiscard]] at::Tensor norm(const at::Tensor& x, const std::string& name) const {
    return p_.store(at::layer_norm(p_.widen(x), {vision_.hidden}, p_.widen(weights_[name + ".weight"]),
                                   p_.widen(weights_[name + ".bias"]), kNormEpsilon));
  }

  [[nodiscard]] at::Tensor mlp(const at::Tensor& x, const std::string& prefix,
                               const char* approximation) const {
    return linear(p_.store(at::gelu(linear(x, prefix + "linear_fc1"), approximation)), prefix + "linear_fc2");
  }

  [[nodiscard]] at::Tensor attention(const at::Tensor& x, const std::string& prefix) const {
    const auto qkv = linear(x, prefix + "qkv").unflatten(1, {3, vision_.heads, -1}).unbind(1);
    const at::Tensor attended = rank_.ops.attention({.q = rank_.ops.rotary(qkv[0], angles_),
                                                     .k = rank_.ops.rotary(qkv[1], angles_),
                                                     .v = qkv[2],
                                                     .offsets = patches_.frames,
                                                     .scale = 1 / std::sqrt(qkv[0].size(2)),
                                                     .causal = false});
    return linear(attended.flatten(1), prefix + "proj");
  }

  /// The square table, stretched bilinearly so that its corners meet each frame's.
  [[nodiscard]] at::Tensor learned_positions() const {
    const std::int64_t side = vision_.position_side;
    const at::Tensor place = p_.widen(patches_.cells * (side - 1)) / p_.widen(patches_.last.clamp_min(1));
    const at::Tensor below = place.floor();
    const auto taps = at::stack({below, (below + 1).clamp_max(side - 1)}, 2).to(at::kLong).unbind(1);
    const auto shares = at::stack({1 - (place - below), place - below}, 2).unbind(1);
    const at::Tensor corners = at::embedding(p_.widen(weights_["pos_embed.weight"]),
                                             taps[0].unsqueeze(2) * side + taps[1].unsqueeze(1));
    return p_.store((corners * (shares[0].unsqueeze(2) * shares[1].unsqueeze(1)).unsqueeze(3)).sum({1, 2}));
  }

  const Rank& rank_;
  const Precision& p_;
  const VisionConfig& vision_;
  const Shards& weights_;
  Patches patches_;
  at::Tensor angles_;
};

}  // namespace

at::Tensor vision_features(const Rank& rank, const VisionConfig& vision, const Shards& weights) {
  return Tower(rank, vision, weights).run(rank.job.batch.pixel_values);
}

}  // namespace gdncheck::references
