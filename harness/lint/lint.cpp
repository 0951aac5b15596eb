#include <fmt/ranges.h>

#include <algorithm>

#include "harness/common/version.hpp"
#include "harness/faults/catalogue.hpp"
#include "harness/lint/rules.hpp"
#include "harness/scenario/boundaries.hpp"

namespace gdncheck::lint {
namespace {

constexpr std::array kRules = {
    check_range,          check_rows,           check_tail,           check_boundaries, check_positions,
    check_position_dtype, check_empty_segments, check_one_token_runs, check_length,     check_context_split,
    check_grid,           check_index_width,    check_framework};

/// Without the truth: the legal offsets, with each run of one-token segments as one.
Offsets merge_runs(Target target) {
  Offsets& told = target.batch.told.offsets;
  told = legal_offsets(told, target.tokens.value_or(std::ranges::max(told)));
  for (const Run& run : one_token_runs(target))
    std::fill_n(&told[run.first + 1], run.count - 1, told[run.first]);
  return told;
}

}  // namespace

Target Target::of(const Case& test) {
  const references::ModelConfig& model = test.model;
  const int shards = test.layout.tp * test.layout.cp;
  Target target{.batch = test.batch,
                .tokens = test.batch.tokens(),
                .value_heads = model.value_heads / shards,
                .head_width = std::max(model.key_dim, model.value_dim),
                .conv_channels = model.conv_channels() / shards,
                .layout = test.layout,
                .runs_delta_rule = test.runs_delta_rule(),
                .runs_conv = test.runs_conv(),
                .runs_attention = test.runs_attention(),
                .runs_layers = test.has_layers()};
  if (!test.op.packed) target.batch = {.told = {.rows = std::ssize(test.batch.segments)}};
  for (const auto& [library, version] : test.versions) target.versions[library_key(library)] = version;
  return target;
}

Findings find_hazards(const Target& target) {
  Findings findings;
  for (const auto rule : kRules) rule(target, findings);
  std::ranges::stable_partition(findings, is_error);
  return findings;
}

std::optional<Offsets> repaired_offsets(const Target& target) {
  const Told& told = target.batch.told;
  if (told.offsets.empty()) return std::nullopt;
  Findings findings;
  for (const auto rule :
       {check_range, check_tail, check_boundaries, check_empty_segments, check_one_token_runs}) {
    rule(target, findings);
  }
  if (findings.empty()) return std::nullopt;
  Offsets repaired =
      target.batch.segments.empty() || target.batch.is_guessed ? merge_runs(target) : target.batch.offsets();
  repaired.erase(std::unique(repaired.begin(), repaired.end()), repaired.end());
  const auto is_right = [&](const Offsets& offsets) { return offsets.empty() || offsets == repaired; };
  if (is_right(told.offsets) && is_right(told.conv_offsets) && is_right(told.attention_offsets))
    return std::nullopt;
  return repaired;
}

std::string brief(const Offsets& offsets) {
  constexpr std::ptrdiff_t kEnd = 8;
  if (std::ssize(offsets) <= 3 * kEnd) return fmt::format("[{}]", fmt::join(offsets, ", "));
  return fmt::format("[{}, ({} more), {}]", fmt::join(offsets.begin(), offsets.begin() + kEnd, ", "),
                     std::ssize(offsets) - 2 * kEnd, fmt::join(offsets.end() - kEnd, offsets.end(), ", "));
}

void report(Findings& findings, std::string_view fault, Severity severity, std::string evidence) {
  if (severity == Severity::none) return;
  findings.push_back(name_fault(fault, true, std::move(evidence)));
  findings.back().severity = severity == Severity::error ? "error" : "warning";
}

Severity severity_before(const Target& target, const std::string& library, std::string_view fixed_in) {
  const auto named = target.versions.find(library);
  if (named == target.versions.end()) return Severity::warning;
  if (named->second == "absent") return Severity::none;
  const std::optional<Version> version = Version::parse(named->second);
  if (!version) return Severity::warning;
  const Version fixed = Version::parse(fixed_in).value();
  if (version->numbers == fixed.numbers && !version->is_release)
    return Severity::warning;  // it may have the fix
  return *version < fixed ? Severity::error : Severity::none;
}

bool is_legal(const Offsets& offsets, std::optional<std::int64_t> tokens) {
  return offsets.size() > 1 && offsets.front() == 0 && std::ranges::is_sorted(offsets) &&
         offsets.back() <= tokens.value_or(offsets.back());
}

}  // namespace gdncheck::lint
