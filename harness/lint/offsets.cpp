#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/lint/rules.hpp"

// Rules about cu_seqlens by itself.
namespace gdncheck::lint {
namespace {

constexpr std::size_t kSuspiciousRun = 4;
constexpr std::int64_t kShownChunks = 24;

/// Whether rows [start, end) are known to be padding.
bool is_padding(const Batch& batch, const Offsets& truth, std::int64_t start, std::int64_t end) {
  if (batch.segments.empty() || end > truth.back()) return false;
  for (auto at = std::ranges::upper_bound(truth, start) - 1; *at < end; ++at) {
    const Segment& segment = batch.segments[at - truth.begin()];
    if (!segment.is_padding && segment.length > 0) return false;
  }
  return true;
}

void check_one_range(std::string_view name, const Offsets& offsets, std::optional<std::int64_t> tokens,
                     Findings& findings) {
  if (offsets.empty()) return;
  const auto drop = std::ranges::is_sorted_until(offsets);
  if (drop != offsets.end() || offsets.front() != 0) {
    const bool are_lengths = std::reduce(offsets.begin(), offsets.end()) == tokens;
    const std::string flaw = drop == offsets.end() ? fmt::format("starts at {}, not at 0", offsets.front())
                                                   : fmt::format("falls from {} to {} at entry {}", drop[-1],
                                                                 *drop, drop - offsets.begin());
    report(findings, "offsets-order", Severity::error,
           fmt::format("{} {}.{}", name, flaw,
                       are_lengths ? " Its entries add up to the batch, so they look like lengths." : ""));
  }
  const std::int64_t end = std::ranges::max(offsets);
  if (!tokens || end <= *tokens) return;
  const bool is_mrope = end == 3 * *tokens || end == 4 * *tokens;
  report(findings, "offsets-past-end", Severity::error,
         fmt::format(
             "{} reaches {}, which is {} past the batch's {} tokens.{}", name, end, end - *tokens, *tokens,
             is_mrope ? fmt::format(" That is {} x {}: the rows of mRoPE's position_ids were flattened "
                                    "together, as transformers 5.2 and 5.3 do.",
                                    end / *tokens, *tokens)
                      : ""));
}

}  // namespace

void check_range(const Target& target, Findings& findings) {
  const Told& told = target.batch.told;
  check_one_range("cu_seqlens", told.offsets, target.tokens, findings);
  if (told.attention_offsets != told.offsets) {
    check_one_range("Attention's cu_seqlens", told.attention_offsets, target.tokens, findings);
  }
}

void check_rows(const Target& target, Findings& findings) {
  const Told& told = target.batch.told;
  if (told.rows == 1 || told.offsets.empty()) return;
  report(findings, "batched-offsets", Severity::error,
         fmt::format("cu_seqlens comes with a batch of {} rows.", told.rows));
}

void check_tail(const Target& target, Findings& findings) {
  const Told& told = target.batch.told;
  if (!target.tokens || told.rows > 1 || !is_legal(told.offsets, target.tokens)) return;
  const std::int64_t end = told.offsets.back();
  if (end == *target.tokens) return;
  const bool is_unused = is_padding(target.batch, target.batch.offsets(), end, *target.tokens);
  const bool names_fla = target.versions.contains("fla") && target.versions.at("fla") != "absent";
  report(findings, "uncovered-tail", is_unused && !names_fla ? Severity::warning : Severity::error,
         fmt::format(
             "cu_seqlens ends at {}, which leaves {} of the {} rows in no segment.{}", end,
             *target.tokens - end, *target.tokens,
             is_unused ? " They are padding, but FLA leaves their outputs and gradients unwritten." : ""));
}

std::vector<std::int64_t> chunk_owners(const Offsets& offsets, std::int64_t chunk, bool skips_empty) {
  std::vector<std::int64_t> owners;
  std::int64_t number = 0;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    const std::int64_t chunks = (offsets[i] - offsets[i - 1] + chunk - 1) / chunk;
    owners.insert(owners.end(), chunks, number);
    if (chunks > 0 || !skips_empty) ++number;
  }
  return owners;
}

void check_empty_segments(const Target& target, Findings& findings) {
  const Offsets& offsets = target.batch.told.offsets;
  const auto first = std::ranges::adjacent_find(offsets);
  if (first == offsets.end() || !is_legal(offsets, target.tokens)) return;
  std::int64_t count = 0;
  for (auto at = first; at + 1 != offsets.end(); ++at) count += at[0] == at[1] ? 1 : 0;
  std::string evidence =
      fmt::format("Segment {} is empty, at offset {}; {} of the {} segments {}.", first - offsets.begin(),
                  *first, count, offsets.size() - 1, count == 1 ? "is" : "are");
  const bool shifts_numbers = *first < offsets.back() && target.runs_delta_rule;
  const Severity in_fla = shifts_numbers ? severity_before(target, "fla", "0.5.1") : Severity::none;
  if (in_fla != Severity::none) {
    evidence += " FLA up to 0.5.0, and its copies, skip it when they number the sequences of chunks";
    if (offsets.back() / kChunk + std::ssize(offsets) <= kShownChunks) {
      evidence += fmt::format(": {} for {}", brief(chunk_owners(offsets, kChunk, true)),
                              brief(chunk_owners(offsets, kChunk, false)));
    }
    evidence += ".";
  }
  report(findings, "empty-segment", std::max(in_fla, Severity::warning), evidence);
}

std::vector<Run> one_token_runs(const Target& target) {
  const Offsets& offsets = target.batch.told.offsets;
  const Offsets truth = target.batch.offsets();
  std::vector<Run> runs;
  if (!is_legal(offsets, target.tokens)) return runs;
  for (std::size_t first = 0; first + 1 < offsets.size();) {
    std::size_t last = first;
    while (last + 1 < offsets.size() && offsets[last + 1] - offsets[last] == 1) ++last;
    // A server puts its decoding requests, of one token each, at the front.
    const bool is_suspicious = last - first >= kSuspiciousRun && first > 0;
    if (is_suspicious ||
        (last - first > 1 && is_padding(target.batch, truth, offsets[first], offsets[last]))) {
      runs.push_back({first, last - first});
    }
    first = last + 1;
  }
  return runs;
}

void check_one_token_runs(const Target& target, Findings& findings) {
  const std::vector<Run> runs = one_token_runs(target);
  if (runs.empty()) return;
  const Offsets& offsets = target.batch.told.offsets;
  std::size_t count = 0;
  for (const Run& run : runs) count += run.count;
  report(
      findings, "one-token-run", Severity::warning,
      fmt::format("{} of the {} segments hold one token each, from row {} to {}.", count, offsets.size() - 1,
                  offsets[runs.front().first], offsets[runs.back().first + runs.back().count]));
}

void check_length(const Target& target, Findings& findings) {
  const Told& told = target.batch.told;
  const std::int64_t length = target.row_length.value_or(target.tokens.value_or(0) / told.rows);
  if (!told.cutoff || length <= *told.cutoff) return;
  report(findings, "over-length", Severity::warning,
         fmt::format("The pack has {} tokens, {} more than its cutoff of {}.", length, length - *told.cutoff,
                     *told.cutoff));
}

void check_context_split(const Target& target, Findings& findings) {
  const Offsets& offsets = target.batch.told.offsets;
  if (!is_legal(offsets, target.tokens)) return;
  try {
    references::validate(target.layout, offsets, target.tokens.value_or(offsets.back()));
  } catch (const std::invalid_argument& rule) {
    report(findings, "unsplittable-length", Severity::error, fmt::format("{}.", rule.what()));
  }
}

}  // namespace gdncheck::lint
