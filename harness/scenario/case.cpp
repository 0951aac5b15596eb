#include "harness/scenario/case.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace gdncheck {
namespace {

bool has_layer(const Case& test, references::LayerType type) {
  return test.has_layers() && std::ranges::count(test.model.layer_types, type) > 0;
}

}  // namespace

std::int64_t Batch::tokens() const { return offsets().back(); }

std::int64_t Batch::real_tokens() const {
  std::int64_t count = 0;
  for (const Segment& segment : segments) count += segment.is_padding ? 0 : segment.length;
  return count;
}

Offsets Batch::offsets() const {
  Offsets offsets = {0};
  for (const Segment& segment : segments) offsets.push_back(offsets.back() + segment.length);
  return offsets;
}

bool Batch::has_images() const {
  return std::ranges::any_of(segments, [](const Segment& segment) { return !segment.images.empty(); });
}

bool Case::runs_delta_rule() const {
  return level == Level::delta_rule || (runs_conv() && level != Level::conv);
}

bool Case::runs_conv() const {
  return level == Level::conv || level == Level::mixer ||
         has_layer(*this, references::LayerType::linear_attention);
}

bool Case::runs_attention() const {
  return level == Level::attention || has_layer(*this, references::LayerType::full_attention);
}

std::string describe(const references::Layout& layout) {
  std::string text = fmt::format("tp={}{}", layout.tp, layout.sp ? " sp" : "");
  if (layout.cp > 1) {
    const bool is_zigzag = layout.context_split == references::ContextSplit::zigzag;
    text += fmt::format(" cp={} {}", layout.cp, is_zigzag ? "zigzag" : "contiguous");
  }
  if (layout.pp > 1) text += fmt::format(" pp={}", layout.pp);
  return text;
}

}  // namespace gdncheck
