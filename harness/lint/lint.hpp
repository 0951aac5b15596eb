#pragma once

#include "harness/scenario/case.hpp"
#include "reports/result.hpp"

// Hazards that need no run. docs/lint.md lists the rules.
namespace gdncheck::lint {

using Findings = std::vector<reports::Finding>;
using Versions = std::map<std::string, std::string>;

/// What is known of a batch and of the code that gets it. Rules say nothing where their facts are missing.
struct Target {
  Batch batch;                         // no segments: the truth is unknown. No offsets: equal rows, unpacked
  std::optional<std::int64_t> tokens;  // of all rows together
  std::optional<std::int64_t> row_length;   // where padded rows were laid end to end
  std::optional<std::int64_t> value_heads;  // on one rank, like the next two
  std::optional<std::int64_t> head_width;   // the wider of keys and values
  std::optional<std::int64_t> conv_channels;
  references::Layout layout;
  Versions versions;  // by library_key
  bool runs_delta_rule = true;
  bool runs_conv = true;
  bool runs_attention = true;
  bool runs_layers = true;  // so positions, and the framework around the kernels, matter

  static Target of(const Case& test);
};

/// Errors first.
Findings find_hazards(const Target& target);

inline bool is_error(const reports::Finding& finding) { return finding.severity == "error"; }

/// Boundaries that describe the batch and avoid its hazards; nothing if the told ones already do.
std::optional<Offsets> repaired_offsets(const Target& target);

/// A list as it would be typed, with the middle of a long one left out.
std::string brief(const Offsets& offsets);

inline constexpr std::int64_t kGridLimit = 65'535;
inline constexpr std::int64_t kChunk = 64;

/// The sequence that FLA up to 0.5.0 gives to each chunk, or the right one.
std::vector<std::int64_t> chunk_owners(const Offsets& offsets, std::int64_t chunk, bool skips_empty);

}  // namespace gdncheck::lint
