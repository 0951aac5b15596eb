#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gdncheck::references {

enum class Family : std::uint8_t { qwen3_5, qwen3_next };
enum class LayerType : std::uint8_t { linear_attention, full_attention };

struct MoeConfig {
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  std::int64_t width = 0;
  std::int64_t shared_width = 0;
  bool renormalise = true;
};

struct VisionConfig {
  std::int64_t depth = 0;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t heads = 0;
  std::int64_t channels = 3;
  std::int64_t patch = 16;
  std::int64_t temporal_patch = 2;
  std::int64_t merge = 2;
  std::int64_t position_side = 48;  // the learned position table is a square
  std::int64_t start_token = 248053;
  std::int64_t end_token = 248054;
  std::int64_t image_token = 248056;
  std::int64_t video_token = 248057;

  [[nodiscard]] std::int64_t patch_values() const { return channels * temporal_patch * patch * patch; }
};

struct ModelConfig {
  Family family = Family::qwen3_5;
  std::int64_t vocabulary = 248320;
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;  // of the dense MLP
  std::vector<LayerType> layer_types;
  bool tied_embeddings = false;
  double epsilon = 1e-6;

  // Gated DeltaNet
  std::int64_t key_heads = 16;
  std::int64_t value_heads = 0;
  std::int64_t key_dim = 128;
  std::int64_t value_dim = 128;
  std::int64_t conv_width = 4;

  // Softmax attention
  std::int64_t query_heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 256;
  std::int64_t rotary_dim = 64;
  double rope_theta = 1e7;
  std::array<std::int64_t, 3> mrope_sections = {11, 11, 10};

  std::optional<MoeConfig> moe;
  std::optional<VisionConfig> vision;

  [[nodiscard]] std::int64_t layers() const { return static_cast<std::int64_t>(layer_types.size()); }
  [[nodiscard]] std::int64_t conv_channels() const {
    return 2 * key_heads * key_dim + value_heads * value_dim;
  }
};

/// The released pattern: every `interval`th layer is full attention.
std::vector<LayerType> layer_pattern(std::int64_t layers, std::int64_t interval = 4);

/// Throws std::invalid_argument naming the rule that `config` breaks.
void validate(const ModelConfig& config);

/// The released sizes ("qwen3.5-2b", "qwen3-next-80b-a3b", ...) and "tiny", "tiny-moe" and "tiny-next".
std::vector<std::string> preset_names();
/// Qwen3.5 presets come with their vision tower: reset `vision` for the text model alone.
std::optional<ModelConfig> find_preset(std::string_view name);

}  // namespace gdncheck::references
