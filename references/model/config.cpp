#include "references/model/config.hpp"

#include <algorithm>
#include <cmath>

#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

constexpr std::int64_t kLargestSize = 1 << 22;
constexpr std::int64_t kLargestCount = 1 << 12;

void require_size(const char* what, std::int64_t value, std::int64_t limit = kLargestSize) {
  if (value < 1 || value > limit) refuse("{} is {}; it must be from 1 to {}", what, value, limit);
}

void require_divides(const char* part, std::int64_t divisor, const char* whole, std::int64_t value) {
  if (value % divisor != 0) refuse("{} ({}) must divide {} ({})", part, divisor, whole, value);
}

void validate(const MoeConfig& moe) {
  require_size("the number of experts", moe.experts, kLargestCount);
  require_size("the number of experts per token", moe.top_k, moe.experts);
  require_size("an expert's width", moe.width);
  require_size("the shared expert's width", moe.shared_width);
}

void validate(const VisionConfig& vision, std::int64_t vocabulary) {
  constexpr std::int64_t kLargestPatch = 256;
  require_size("the vision depth", vision.depth, kLargestCount);
  require_size("the vision width", vision.hidden);
  require_size("the vision MLP's width", vision.intermediate);
  require_size("the number of vision heads", vision.heads, kLargestCount);
  require_size("the number of image channels", vision.channels, kLargestPatch);
  require_size("the patch size", vision.patch, kLargestPatch);
  require_size("the temporal patch size", vision.temporal_patch, kLargestPatch);
  require_size("the merge size", vision.merge, kLargestPatch);
  require_size("the side of the position table", vision.position_side, kLargestCount);
  require_divides("4 x the vision heads", 4 * vision.heads, "the vision width", vision.hidden);
  for (const std::int64_t token :
       {vision.start_token, vision.end_token, vision.image_token, vision.video_token}) {
    if (token < 0 || token >= vocabulary) {
      refuse("the vision token {} lies outside the vocabulary of {}", token, vocabulary);
    }
  }
}

}  // namespace

std::vector<LayerType> layer_pattern(std::int64_t layers, std::int64_t interval) {
  require_size("the number of layers", layers, kLargestCount);
  require_size("the full-attention interval", interval);
  std::vector<LayerType> types;
  for (std::int64_t layer = 1; layer <= layers; ++layer) {
    types.push_back(layer % interval == 0 ? LayerType::full_attention : LayerType::linear_attention);
  }
  return types;
}

void validate(const ModelConfig& config) {
  require_size("the vocabulary", config.vocabulary);
  require_size("the hidden size", config.hidden);
  require_size("the number of layers", config.layers(), kLargestCount);
  require_size("the number of key heads", config.key_heads, kLargestCount);
  require_size("the number of value heads", config.value_heads, kLargestCount);
  require_size("the key width", config.key_dim, kLargestCount);
  require_size("the value width", config.value_dim, kLargestCount);
  require_size("the convolution's width", config.conv_width, kLargestCount);
  require_size("the number of query heads", config.query_heads, kLargestCount);
  require_size("the number of kv heads", config.kv_heads, kLargestCount);
  require_size("the attention head width", config.head_dim, kLargestCount);
  require_size("the rotary width", config.rotary_dim, config.head_dim);
  require_divides("the key heads", config.key_heads, "the value heads", config.value_heads);
  require_divides("the kv heads", config.kv_heads, "the query heads", config.query_heads);
  if (config.rotary_dim % 2 != 0) refuse("the rotary width is {}; it must be even", config.rotary_dim);
  if (std::ranges::min(config.mrope_sections) < 0 ||
      std::ranges::max(config.mrope_sections) > kLargestCount) {
    refuse("the mRoPE sections must be from 0 to {}", kLargestCount);
  }
  for (const auto& [what, value] :
       {std::pair{"the norm's epsilon", config.epsilon}, {"RoPE's theta", config.rope_theta}}) {
    if (!std::isfinite(value) || value <= 0) refuse("{} is {}; it must be positive", what, value);
  }
  if (config.moe) {
    validate(*config.moe);
  } else {
    require_size("the MLP's width", config.intermediate);
  }
  if (config.vision) {
    if (config.family == Family::qwen3_next) refuse("Qwen3-Next has no vision tower");
    validate(*config.vision, config.vocabulary);
  }
}

}  // namespace gdncheck::references
