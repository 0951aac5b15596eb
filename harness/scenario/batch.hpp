#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "harness/scenario/dtype.hpp"

namespace gdncheck {

/// cu_seqlens: segment i is rows [offsets[i], offsets[i + 1]).
using Offsets = std::vector<std::int64_t>;

/// An image or video, sized in patches.
struct Image {
  std::int64_t frames = 1;
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool is_video = false;
};

/// One sequence, or one run of padding.
struct Segment {
  std::int64_t length = 0;
  bool is_padding = false;
  std::vector<std::int64_t> tokens;  // empty: seeded
  std::vector<Image> images;         // their placeholders follow a third of the text
};

/// What the subject is told about the batch. It may be wrong, or malformed.
struct Told {
  Offsets offsets;
  Offsets conv_offsets;                              // from seq_idx; empty: `offsets`
  Offsets attention_offsets;                         // empty: `offsets`
  std::vector<std::vector<std::int64_t>> positions;  // one or three rows; empty: the true ones
  std::optional<Dtype> position_dtype;               // nothing: int64
  std::int64_t rows = 1;                             // of the tensors that go with `offsets`
  std::optional<std::int64_t> cutoff;                // the length that a pack was meant to keep to
  bool collator_passes_offsets = false;              // to the kernels, past transformers' own layer
};

struct Batch {
  std::vector<Segment> segments;  // what the batch really holds, in order
  Told told;
  bool is_guessed = false;  // the segments are only what `told` says, made legal

  [[nodiscard]] std::int64_t tokens() const;
  [[nodiscard]] std::int64_t real_tokens() const;
  /// The true boundaries, with each run of padding as a segment of its own.
  [[nodiscard]] Offsets offsets() const;
  [[nodiscard]] bool has_images() const;
};

}  // namespace gdncheck
