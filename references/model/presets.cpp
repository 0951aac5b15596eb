#include <utility>

#include "references/model/config.hpp"

namespace gdncheck::references {
namespace {

constexpr VisionConfig kSmallVision{.depth = 12, .hidden = 768, .intermediate = 3072, .heads = 12};
constexpr VisionConfig kMediumVision{.depth = 24, .hidden = 1024, .intermediate = 4096, .heads = 16};
constexpr VisionConfig kLargeVision{.depth = 27, .hidden = 1152, .intermediate = 4304, .heads = 16};

struct Size {
  std::int64_t hidden, layers, value_heads, query_heads, kv_heads;
};

ModelConfig released(const Size& size, const VisionConfig& vision) {
  return {.hidden = size.hidden,
          .layer_types = layer_pattern(size.layers),
          .value_heads = size.value_heads,
          .query_heads = size.query_heads,
          .kv_heads = size.kv_heads,
          .vision = vision};
}

ModelConfig dense(const Size& size, std::int64_t intermediate, bool tied, const VisionConfig& vision) {
  ModelConfig config = released(size, vision);
  config.intermediate = intermediate;
  config.tied_embeddings = tied;
  return config;
}

ModelConfig with_experts(ModelConfig config, const MoeConfig& moe) {
  config.moe = moe;
  config.intermediate = 0;
  config.tied_embeddings = false;
  return config;
}

ModelConfig sparse(const Size& size, std::int64_t experts, std::int64_t top_k, std::int64_t width) {
  return with_experts(released(size, kLargeVision), {experts, top_k, width, width});
}

ModelConfig as_next(ModelConfig config, std::int64_t vocabulary) {
  config.family = Family::qwen3_next;
  config.vocabulary = vocabulary;
  config.mrope_sections = {config.rotary_dim / 2, 0, 0};
  config.vision.reset();
  return config;
}

/// No two sizes that could be confused are equal, and its heads allow eight ranks.
ModelConfig tiny() {
  return {.vocabulary = 256,
          .hidden = 48,
          .intermediate = 80,
          .layer_types = layer_pattern(4),
          .tied_embeddings = true,
          .key_heads = 8,
          .value_heads = 16,
          .key_dim = 16,
          .value_dim = 8,
          .query_heads = 8,
          .kv_heads = 2,
          .head_dim = 32,
          .rotary_dim = 16,
          .mrope_sections = {3, 3, 2},
          .vision = VisionConfig{.depth = 2,
                                 .hidden = 32,
                                 .intermediate = 40,
                                 .heads = 2,
                                 .patch = 4,
                                 .position_side = 6,
                                 .start_token = 252,
                                 .end_token = 253,
                                 .image_token = 254,
                                 .video_token = 255}};
}

std::vector<std::pair<std::string, ModelConfig>> presets() {
  const ModelConfig tiny_moe =
      with_experts(tiny(), {.experts = 6, .top_k = 2, .width = 16, .shared_width = 24});
  return {
      {"tiny", tiny()},
      {"tiny-moe", tiny_moe},
      {"tiny-next", as_next(tiny_moe, tiny_moe.vocabulary)},
      {"qwen3.5-0.8b", dense({1024, 24, 16, 8, 2}, 3584, true, kSmallVision)},
      {"qwen3.5-2b", dense({2048, 24, 16, 8, 2}, 6144, true, kMediumVision)},
      {"qwen3.5-4b", dense({2560, 32, 32, 16, 4}, 9216, true, kMediumVision)},
      {"qwen3.5-9b", dense({4096, 32, 32, 16, 4}, 12288, false, kLargeVision)},
      {"qwen3.5-27b", dense({5120, 64, 48, 24, 4}, 17408, false, kLargeVision)},
      {"qwen3.5-35b-a3b", sparse({2048, 40, 32, 16, 2}, 256, 8, 512)},
      {"qwen3.5-122b-a10b", sparse({3072, 48, 64, 32, 2}, 256, 8, 1024)},
      {"qwen3.5-397b-a17b", sparse({4096, 60, 64, 32, 2}, 512, 10, 1024)},
      {"qwen3-next-80b-a3b", as_next(sparse({2048, 48, 32, 16, 2}, 512, 10, 512), 151936)},
  };
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& [name, config] : presets()) names.push_back(name);
  return names;
}

std::optional<ModelConfig> find_preset(std::string_view name) {
  for (const auto& [candidate, config] : presets()) {
    if (candidate == name) return config;
  }
  return std::nullopt;
}

}  // namespace gdncheck::references
