#include <fmt/format.h>

#include "harness/collators/collators.hpp"
#include "harness/scenario/boundaries.hpp"
#include "harness/scenario/limits.hpp"

namespace gdncheck {

// Neat packing for a vision-language model under flash attention, which is when LLaMA-Factory hands
// boundaries to its GDN layers. It derives them from the temporal row of the positions.
void collate_neat(const Node& settings, const Case& test, Batch& batch) {
  settings.allow_only({"name", "cutoff_len", "fixed", "has_media", "dummy_tokens", "pad_to_multiple"});
  const std::int64_t cutoff = settings.at("cutoff_len").integer(2, limits::kTokens);
  bool is_fixed = true;
  bool has_media = batch.has_images();
  settings.read("fixed", is_fixed);
  settings.read("has_media", has_media);
  const std::int64_t real = batch.tokens();
  if (real >= cutoff) {
    settings.at("cutoff_len")
        .refuse(fmt::format("a pack holds at most cutoff_len - 1 tokens, and the sequences have {}.", real));
  }

  const std::int64_t dummy = has_media ? 0 : read_size(settings, "dummy_tokens", kDummyImageTokens);
  const std::int64_t total = round_up(cutoff + dummy, read_size(settings, "pad_to_multiple", kNeatMultiple));
  // Positions are built as far as the cutoff, and are extended only over a dummy image.
  const bool lacks_positions = has_media && total != cutoff;
  if (!has_media || lacks_positions) {  // otherwise the padding is cut off again
    append_padding(batch, cutoff - real);
    append_padding(batch, total - cutoff);
  }

  // An image never restarts the temporal row, so counting through it gives the same boundaries.
  std::vector<std::int64_t> positions;
  for (const Segment& segment : batch.segments) {
    for (std::int64_t row = 0; row < segment.length; ++row) {
      positions.push_back(segment.is_padding && !is_fixed ? 0 : row);
    }
  }
  Told& told = batch.told;
  told.offsets = offsets_from_positions(positions, PositionRule::zero);
  told.cutoff = cutoff;
  told.collator_passes_offsets = true;
  // The padding's zeros were floats. They made all positions floats, which are cast to the compute dtype.
  if (!is_fixed) told.position_dtype = test.dtype;
  if (lacks_positions) {
    positions.resize(cutoff);
    told.positions = {positions};
  }
}

}  // namespace gdncheck
