#pragma once

#include "harness/lint/lint.hpp"

namespace gdncheck::lint {

struct SweepOptions {
  std::string collator;  // python:FILE:FUNCTION
  std::string python;
  std::vector<std::int64_t> cutoffs;
  std::vector<std::string> modalities;  // text, image or video
  references::ModelConfig model;
  Versions versions;
};

/// What was found in one batch.
struct Review {
  std::string name;
  Target target;
  Findings findings;
};

/// Feeds the user's collator packs of known samples, and holds what it makes of them against the truth.
/// Throws BadInput if it cannot be loaded, or returns no batch.
std::vector<Review> sweep_collator(const SweepOptions& options);

}  // namespace gdncheck::lint
