#include <utility>

#include "harness/collators/collators.hpp"

// The THD format: one row of samples, each with any padding of its own inside its segment.
namespace gdncheck {
namespace {

/// Gives the padded offsets.
Offsets pad_each(Batch& batch, std::int64_t multiple) {
  Offsets offsets = {0};
  for (const Segment& sample : std::exchange(batch.segments, {})) {
    const std::int64_t padded = round_up(sample.length, multiple);
    batch.segments.push_back(sample);
    append_padding(batch, padded - sample.length);
    offsets.push_back(offsets.back() + padded);
  }
  return offsets;
}

std::int64_t zigzag_chunks(std::int64_t cp) { return cp > 1 ? 2 * cp : 1; }

}  // namespace

void collate_slime(const Node& settings, const Case& test, Batch& batch) {
  settings.allow_only({"name", "pad_multiplier", "allgather_cp", "cp"});
  const std::int64_t cp = settings.find("cp") ? settings.at("cp").integer(1, 1024) : test.layout.cp;
  bool is_contiguous = test.layout.context_split == references::ContextSplit::contiguous;
  settings.read("allgather_cp", is_contiguous);
  Offsets& offsets = batch.told.offsets = pad_each(batch, is_contiguous ? 1 : zigzag_chunks(cp));
  // Each rank pads its own share, and the offsets are scaled back up by cp.
  const std::int64_t multiple = cp * test.layout.tp * read_size(settings, "pad_multiplier", 128);
  const std::int64_t total = round_up(offsets.back(), multiple);
  append_padding(batch, total - offsets.back());
  if (total > offsets.back()) offsets.push_back(total);
  batch.told.collator_passes_offsets = true;
}

void collate_megatron(const Node& settings, const Case& test, Batch& batch) {
  settings.allow_only({"name", "pad_each_to_multiple", "padded_offsets"});
  const references::Layout& layout = test.layout;
  const std::int64_t multiple = zigzag_chunks(layout.cp) * (layout.sp ? layout.tp : 1);
  bool has_padded_offsets = true;
  settings.read("padded_offsets", has_padded_offsets);
  const Offsets unpadded = batch.offsets();
  const Offsets padded = pad_each(batch, read_size(settings, "pad_each_to_multiple", multiple));
  batch.told.offsets = has_padded_offsets ? padded : unpadded;
  batch.told.collator_passes_offsets = true;
}

}  // namespace gdncheck
