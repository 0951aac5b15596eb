#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace gdncheck::references {

/// The most JSON that a config, an index or a safetensors header may hold. The format sets the same limit.
inline constexpr std::size_t kLargestJson = 100'000'000;

/// Throws std::invalid_argument unless `file` is a regular file.
std::size_t regular_file_size(const std::filesystem::path& file);

/// Parses an object, then gives it to `read`. Errors from either are thrown as std::invalid_argument, behind
/// the name `origin`.
void read_json_object(std::string_view text, const std::filesystem::path& origin,
                      const std::function<void(const nlohmann::json&)>& read);
void read_json_object(const std::filesystem::path& file,
                      const std::function<void(const nlohmann::json&)>& read);

/// Replaces `file` with what `write` writes, or throws std::runtime_error and leaves it as it was.
void replace_file(const std::filesystem::path& file, const std::function<void(std::ostream&)>& write);

}  // namespace gdncheck::references
