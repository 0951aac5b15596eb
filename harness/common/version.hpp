#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace gdncheck {

/// A library's release number. A pre-release (0.9.5.dev0, 0.16.0rc0) comes before its release, and a local
/// suffix (+cu128) is ignored.
struct Version {
  std::array<int, 3> numbers{};
  bool is_release = true;

  /// Nothing for text that is no version, such as a commit's hash.
  static std::optional<Version> parse(std::string_view text);
  auto operator<=>(const Version&) const = default;
};

/// One name for a library that goes by several: "fla" for fla-core and flash_linear_attention.
std::string library_key(std::string_view name);

}  // namespace gdncheck
