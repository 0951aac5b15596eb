#pragma once

#include "harness/scenario/case.hpp"
#include "harness/scenario/node.hpp"

// What the training frameworks make of a list of samples: the padding that they add, and what they then tell
// the model. docs/collators.md describes each.
namespace gdncheck {

/// `settings` is a collator's name, or an object with "name" and its keys. Needs the case's dtype and layout.
Batch collate(const Node& settings, std::vector<Segment> samples, const Case& test);

// Each finds the samples in `batch`, and adds its padding and `told`. collators.cpp lists them.
void collate_neat(const Node& settings, const Case& test, Batch& batch);
void collate_slime(const Node& settings, const Case& test, Batch& batch);
void collate_megatron(const Node& settings, const Case& test, Batch& batch);
void collate_flattening(const Node& settings, const Case& test, Batch& batch);
void collate_padded(const Node& settings, const Case& test, Batch& batch);
void collate_from_positions(const Node& settings, const Case& test, Batch& batch);

/// What LLaMA-Factory appends to a pack that has no image: 64 image tokens between two markers.
inline constexpr std::int64_t kDummyImageTokens = 66;
/// What its trainers pad to.
inline constexpr std::int64_t kNeatMultiple = 8;

inline std::int64_t round_up(std::int64_t count, std::int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

/// A positive size among the settings.
std::int64_t read_size(const Node& settings, const std::string& key, std::int64_t otherwise);

/// Adds nothing for a length of 0.
void append_padding(Batch& batch, std::int64_t length);

}  // namespace gdncheck
