#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "harness/common/version.hpp"
#include "harness/lint/rules.hpp"

// Rules about the limits of particular libraries and versions.
namespace gdncheck::lint {
namespace {

constexpr std::int64_t kLargestIndex = std::numeric_limits<std::int32_t>::max();

std::int64_t segment_count(const Told& told) {
  return told.offsets.empty() ? told.rows : std::ssize(told.offsets) - 1;
}

/// The first row of the last sequence that has any.
std::optional<std::int64_t> last_start(const Target& target) {
  const Told& told = target.batch.told;
  if (told.offsets.empty()) {
    return target.tokens ? std::optional(*target.tokens - *target.tokens / told.rows) : std::nullopt;
  }
  if (!is_legal(told.offsets, target.tokens) || told.offsets.back() == 0) return std::nullopt;
  return std::ranges::lower_bound(told.offsets, told.offsets.back())[-1];
}

}  // namespace

void check_grid(const Target& target, Findings& findings) {
  if (!target.runs_delta_rule) return;
  const Offsets& offsets = target.batch.told.offsets;
  const std::int64_t segments = segment_count(target.batch.told);
  if (target.value_heads && segments * *target.value_heads > kGridLimit) {
    // Without cu_seqlens, the kernels that were not changed have rows x heads on such an axis too.
    const Severity severity = severity_before(target, "fla", "0.5.3");
    report(
        findings, "grid-limit", offsets.empty() ? std::max(severity, Severity::warning) : severity,
        fmt::format("{} {} x {} value heads = {} blocks on a rank. FLA up to 0.5.2 can launch {}, or {} {}.",
                    segments, offsets.empty() ? "rows" : "segments", *target.value_heads,
                    segments * *target.value_heads, kGridLimit, kGridLimit / *target.value_heads,
                    offsets.empty() ? "rows" : "segments"));
    return;
  }
  if (!is_legal(offsets, target.tokens)) return;
  std::int64_t chunks = 0;
  for (std::size_t i = 1; i < offsets.size(); ++i)
    chunks += (offsets[i] - offsets[i - 1] + kChunk - 1) / kChunk;
  if (chunks <= kGridLimit) return;
  report(findings, "grid-limit", std::max(severity_before(target, "fla", "0.5.3"), Severity::warning),
         fmt::format("The batch has {} chunks of up to {} tokens, and FLA's output kernel can launch {}.",
                     chunks, kChunk, kGridLimit));
}

void check_index_width(const Target& target, Findings& findings) {
  const std::optional<std::int64_t> start = last_start(target);
  if (!start) return;
  // Only a sequence's base offset is computed in 32 bits, so the batch's size is not what counts.
  if (target.runs_delta_rule && target.value_heads && target.head_width) {
    const std::int64_t heads = *target.value_heads;
    const std::int64_t base = (*start * heads + heads - 1) * *target.head_width;
    if (base > kLargestIndex) {
      report(findings, "index-overflow", severity_before(target, "fla", "0.5.3"),
             fmt::format(
                 "The last sequence starts at row {}, so its last head is at element ({} x {} + {}) x {} = "
                 "{}. FLA up to 0.5.2 computes that in 32 bits, which end at {}.",
                 *start, *start, heads, heads - 1, *target.head_width, base, kLargestIndex));
      return;
    }
  }
  if (target.runs_conv && target.conv_channels && *start * *target.conv_channels > kLargestIndex) {
    report(
        findings, "index-overflow", severity_before(target, "fla", "0.5.0"),
        fmt::format("The last sequence starts at element {} x {} = {} of the conv's input. FLA before 0.5.0 "
                    "computes that in 32 bits, which end at {}.",
                    *start, *target.conv_channels, *start * *target.conv_channels, kLargestIndex));
  }
}

void check_framework(const Target& target, Findings& findings) {
  const Batch& batch = target.batch;
  const auto is_sequence = [](const Segment& segment) { return !segment.is_padding && segment.length > 0; };
  const std::int64_t sequences = batch.segments.empty() ? std::ssize(batch.told.offsets) - 1
                                                        : std::ranges::count_if(batch.segments, is_sequence);
  if (!target.runs_layers || !target.runs_delta_rule || batch.told.offsets.size() < 3) return;
  const auto version = [&](const std::string& library) {
    const auto found = target.versions.find(library);
    return found == target.versions.end() ? "" : found->second;
  };
  if (const auto core = Version::parse(version("megatron-core"))) {
    if (core->numbers < std::array{0, 18, 0} && version("slime").empty()) {
      report(findings, "packing-refused", Severity::error,
             fmt::format("The batch is packed, and megatron-core is {}.", version("megatron-core")));
    }
    return;
  }
  // These bring a GDN forward of their own.
  if (sequences < 2 || batch.told.collator_passes_offsets || !version("llamafactory").empty()) return;
  const bool is_old = severity_before(target, "transformers", "5.9.0") == Severity::error;
  for (const auto& [fault, kernels] : {std::pair{"state-leak", "fla"}, {"conv-leak", "causal-conv1d"}}) {
    if (version("transformers").empty() || (!is_old && version(kernels) != "absent")) continue;
    if (std::ranges::count(findings, fault, &reports::Finding::fault) > 0) continue;
    report(
        findings, fault, Severity::error,
        fmt::format("{} sequences share a row, and transformers {} {}.", sequences, version("transformers"),
                    is_old ? "gives its GDN layers no boundaries; 5.9.0 does"
                           : fmt::format("without {} falls back on code that ignores boundaries", kernels)));
  }
}

}  // namespace gdncheck::lint
