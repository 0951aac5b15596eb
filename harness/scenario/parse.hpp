#pragma once

#include "harness/scenario/case.hpp"
#include "harness/scenario/node.hpp"

namespace gdncheck {

/// Reads a scenario without a matrix. Relative paths in it start from `file`'s folder. Throws BadInput.
Case parse_case(const Json& scenario, const std::filesystem::path& file);

/// The case as a scenario that means the same in any folder.
Json standalone_scenario(const Case& test);

}  // namespace gdncheck
