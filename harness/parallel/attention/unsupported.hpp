#pragma once

#include <stdexcept>
#include <string>

namespace gdncheck {

/// A backend cannot run these arguments. No other backend is ever used in its place.
class UnsupportedAttention : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void unsupported_if(bool condition, const std::string& reason) {
  if (condition) throw UnsupportedAttention(reason);
}

}  // namespace gdncheck
