#pragma once

#include "references/model/config.hpp"
#include "references/tensors.hpp"

namespace gdncheck::references {

/// An image or video's size in patches: a row of image_grid_thw.
struct Grid {
  std::int64_t frames = 1;
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool is_video = false;
};

/// A packed batch, as the model is told it. The oracle is told the truth, with padding as sequences of its
/// own. Tensors may be on any device.
struct PackedBatch {
  at::Tensor tokens;     // [tokens], int64; not needed when a job starts from hidden states
  at::Tensor positions;  // [tokens] or [3, tokens], any type
  Offsets offsets;
  Offsets conv_offsets;       // what seq_idx says; empty: `offsets`
  Offsets attention_offsets;  // empty: `offsets`

  /// The loss is the sum over rows of weight x cross-entropy(logits, label). Labels are not shifted here.
  at::Tensor labels;        // [tokens], int64; undefined: no backward pass
  at::Tensor loss_weights;  // [tokens]; 0 on padding

  /// Images and videos in the order in which their placeholder tokens appear.
  std::vector<Grid> grids;
  at::Tensor pixel_values;  // [patches, VisionConfig::patch_values()]
};

/// The true positions, [3, tokens]: they restart in each sequence and follow the grid inside an image.
at::Tensor true_positions(const ModelConfig& config, const at::Tensor& tokens, const Offsets& offsets,
                          const std::vector<Grid>& grids);

}  // namespace gdncheck::references
