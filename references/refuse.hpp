#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace gdncheck::references {

/// Rejects bad input.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> message, Values&&... values) {
  throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace gdncheck::references
