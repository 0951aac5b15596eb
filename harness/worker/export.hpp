#pragma once

#include <filesystem>

#include "harness/measure/truth.hpp"

namespace gdncheck {

/// Fills `folder` with all that is needed to run the case and its companions elsewhere, and to judge them
/// here.
void write_export(const Case& test, Truth& truth, const std::filesystem::path& folder);

}  // namespace gdncheck
