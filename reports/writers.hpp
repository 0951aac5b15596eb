#pragma once

#include <span>
#include <string>
#include <string_view>

#include "reports/result.hpp"

namespace gdncheck::reports {

/// One file of an output folder.
struct Writer {
  std::string_view file;
  std::string (*write)(const RunResult& run);
};

std::span<const Writer> writers();

}  // namespace gdncheck::reports
