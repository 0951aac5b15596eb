#pragma once

#include "references/model/shards.hpp"

namespace gdncheck::references {

/// The vision tower and merger on the batch's pixels: a row of the text model's width for each placeholder
/// token. Every rank that runs it runs all of it.
at::Tensor vision_features(const Rank& rank, const VisionConfig& vision, const Shards& weights);

}  // namespace gdncheck::references
