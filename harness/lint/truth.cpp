#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/lint/rules.hpp"

// Rules that hold what a subject is told against what the batch really is.
namespace gdncheck::lint {
namespace {

/// One consumer of boundaries.
struct Reader {
  std::string_view name;
  std::string_view leak;
  const Offsets& offsets;
};

void check_reader(const Batch& batch, const Reader& reader, Findings& findings) {
  const Offsets& told = reader.offsets;
  std::map<std::string_view, std::pair<int, std::string>> flaws;  // how many, and the first
  const auto note = [&](std::string_view fault, std::string text) {
    if (auto& [count, first] = flaws[fault]; count++ == 0) first = std::move(text);
  };
  std::int64_t start = 0;
  std::int64_t real_end = 0;  // of the previous sequence
  std::int64_t number = 0;
  for (const Segment& segment : batch.segments) {
    const auto next = std::ranges::upper_bound(told, start);
    if (!segment.is_padding && segment.length > 0 && next != told.end()) {
      if (next[-1] < start) {
        note(next[-1] < real_end ? reader.leak : "padding-leak",
             fmt::format("Sequence {} starts at row {}, but {} has no boundary after row {}.", number, start,
                         reader.name, next[-1]));
      }
      if (*next < start + segment.length && next + 1 != told.end()) {
        note("misdescribed-batch", fmt::format("Sequence {} is rows {} to {}, but {} restarts at row {}.",
                                               number, start, start + segment.length, reader.name, *next));
      }
      real_end = start + segment.length;
    }
    start += segment.length;
    number += segment.is_padding ? 0 : 1;
  }
  for (const auto& [fault, flaw] : flaws) {
    if (std::ranges::count(findings, fault, &reports::Finding::fault) > 0) continue;
    report(findings, fault, Severity::error,
           flaw.second + (flaw.first > 1 ? fmt::format(" {} sequences are affected.", flaw.first) : ""));
  }
}

/// Round to nearest even, in a float with this many significant bits.
std::int64_t rounded(std::int64_t value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(static_cast<double>(value), &exponent);
  return std::llround(std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits));
}

/// An image takes fewer positions than tokens.
std::int64_t position_span(const Segment& segment) {
  constexpr std::int64_t kMerge = 2;
  std::int64_t span = segment.length;
  for (const Image& image : segment.images) {
    const std::int64_t height = image.height / kMerge;
    const std::int64_t width = image.width / kMerge;
    span -= image.frames * (height * width - std::max(height, width));
  }
  return span;
}

/// Calls `visit` with each position of a real token.
void for_real_positions(const Batch& batch, const auto& visit) {
  const auto& rows = batch.told.positions;
  std::int64_t start = 0;
  for (const Segment& segment : batch.segments) {
    const std::int64_t count = segment.is_padding ? 0
                               : rows.empty()     ? position_span(segment)
                                                  : segment.length;
    for (std::int64_t i = 0; i < count; ++i) {
      if (rows.empty()) visit(i);
      if (!rows.empty() && start + i < std::ssize(rows[0])) visit(rows[0][start + i]);
    }
    start += segment.length;
  }
}

}  // namespace

void check_boundaries(const Target& target, Findings& findings) {
  const Told& told = target.batch.told;
  if (told.rows > 1) return;
  const auto check = [&](bool runs, std::string_view name, std::string_view leak, const Offsets& own) {
    const Offsets& offsets = own.empty() ? told.offsets : own;
    if (runs && is_legal(offsets, target.tokens)) check_reader(target.batch, {name, leak, offsets}, findings);
  };
  check(target.runs_delta_rule, "the recurrence", "state-leak", told.offsets);
  check(target.runs_conv, "the conv", "conv-leak", told.conv_offsets);
  check(target.runs_attention, "attention", "attention-leak", told.attention_offsets);
}

void check_positions(const Target& target, Findings& findings) {
  const Batch& batch = target.batch;
  if (batch.told.positions.empty() || !target.tokens) return;
  const std::vector<std::int64_t>& row = batch.told.positions.front();
  if (std::ssize(row) != *target.tokens) {
    report(findings, "position-shape", Severity::error,
           fmt::format("position_ids covers {} tokens, but the batch has {}.", row.size(), *target.tokens));
    return;
  }
  if (!target.runs_layers || !target.runs_attention) return;
  // RoPE sees only differences, so a sequence may start anywhere.
  auto start = row.begin();
  for (const Segment& segment : batch.segments) {
    const auto end = start + segment.length;
    const auto jump =
        std::adjacent_find(start, end, [](std::int64_t a, std::int64_t b) { return b != a + 1; });
    if (!segment.is_padding && segment.images.empty() && jump != end && !batch.told.position_dtype) {
      report(findings, "misdescribed-batch", Severity::error,
             fmt::format("position_ids goes from {} to {} at row {}, inside a sequence of text.", jump[0],
                         jump[1], jump + 1 - row.begin()));
      return;
    }
    start = end;
  }
}

void check_position_dtype(const Target& target, Findings& findings) {
  const std::optional<Dtype> dtype = target.batch.told.position_dtype;
  if (!dtype) return;
  const int bits = *dtype == Dtype::bf16 ? 8 : *dtype == Dtype::fp16 ? 11 : 24;
  const std::int64_t exact = std::int64_t{1} << bits;
  std::int64_t changed = 0;
  std::int64_t worst = 0;
  const auto error = [&](std::int64_t position) { return std::abs(rounded(position, bits) - position); };
  for_real_positions(target.batch, [&](std::int64_t position) {
    if (position <= exact || error(position) == 0) return;
    ++changed;
    if (error(position) > error(worst)) worst = position;
  });
  const bool matters = target.runs_layers && target.runs_attention;
  std::string evidence =
      fmt::format("position_ids is {}, which counts exactly only up to {}.", name(*dtype), exact);
  if (changed > 0) {
    evidence += fmt::format(" {} positions change; {} becomes {}.{}", changed, worst, rounded(worst, bits),
                            matters ? "" : " This case runs no layer that reads them.");
  }
  report(findings, "position-precision", changed > 0 && matters ? Severity::error : Severity::warning,
         evidence);
}

}  // namespace gdncheck::lint
