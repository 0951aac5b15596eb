#pragma once

#include "harness/scenario/case.hpp"
#include "harness/scenario/node.hpp"

namespace gdncheck {

/// Whether a batch that its layout cannot split is refused, or is left for lint to report.
enum class Splits : std::uint8_t { checked, unchecked };

/// Reads a scenario without a matrix. Relative paths in it start from `file`'s folder. Throws BadInput.
Case parse_case(const Json& scenario, const std::filesystem::path& file, Splits splits = Splits::checked);

/// The case as a scenario that means the same in any folder.
Json standalone_scenario(const Case& test);

}  // namespace gdncheck
