#pragma once

#include <cstdint>
#include <stdexcept>

namespace gdncheck {

enum class ExitStatus : std::uint8_t { success = 0, nonconforming = 1, bad_input = 2, internal_error = 3 };

/// The user's files or arguments are at fault. The message says how to put it right.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace gdncheck
