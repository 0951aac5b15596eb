#pragma once

#include "reports/result.hpp"

namespace gdncheck::reports {

/// Cases that differ only in their matrix's "attention", side by side. The first row is the heading. A cell
/// is "pass", "unsupported" or a failure with its first bad tensor, and a row with a failure ends with a
/// backend that works. Empty unless the run compares backends.
std::vector<std::vector<std::string>> backend_matrix(const RunResult& run);

/// The same in aligned columns.
std::string terminal_backend_matrix(const RunResult& run);

}  // namespace gdncheck::reports
