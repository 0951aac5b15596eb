#pragma once

#include "harness/lint/lint.hpp"

// lint.cpp lists the rules.
namespace gdncheck::lint {

// offsets.cpp
void check_range(const Target& target, Findings& findings);
void check_rows(const Target& target, Findings& findings);
void check_tail(const Target& target, Findings& findings);
void check_empty_segments(const Target& target, Findings& findings);
void check_one_token_runs(const Target& target, Findings& findings);
void check_length(const Target& target, Findings& findings);
void check_context_split(const Target& target, Findings& findings);
// truth.cpp
void check_boundaries(const Target& target, Findings& findings);
void check_positions(const Target& target, Findings& findings);
void check_position_dtype(const Target& target, Findings& findings);
// libraries.cpp
void check_grid(const Target& target, Findings& findings);
void check_index_width(const Target& target, Findings& findings);
void check_framework(const Target& target, Findings& findings);

enum class Severity : std::uint8_t { none, warning, error };

/// Adds nothing for Severity::none.
void report(Findings& findings, std::string_view fault, Severity severity, std::string evidence);

/// For a fault that `library` has before the release `fixed_in`: an error if the target names such a version,
/// nothing if it names a later one, and otherwise a warning.
Severity severity_before(const Target& target, const std::string& library, std::string_view fixed_in);

/// Whether the offsets start at 0, never decrease and stay inside the batch.
bool is_legal(const Offsets& offsets, std::optional<std::int64_t> tokens);

/// Segments [first, first + count) of the told offsets.
struct Run {
  std::size_t first = 0;
  std::size_t count = 0;
};
/// The runs of one-token segments that are, or look like, padding.
std::vector<Run> one_token_runs(const Target& target);

}  // namespace gdncheck::lint
