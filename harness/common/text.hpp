#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gdncheck {

/// Shell-style matching of the whole text.
bool matches_glob(const std::string& pattern, const std::string& text);

/// Whether an RE2 expression matches somewhere in `text`. Linear time.
bool matches_regex(const std::string& pattern, std::string_view text);

/// Why `pattern` is not an RE2 expression; empty if it is one.
std::string regex_error(const std::string& pattern);

std::string lowercase(std::string_view text);

/// Nothing for an empty text.
std::vector<std::string_view> split(std::string_view text, char separator);

/// "Did you mean ...? The choices are ...", for a name that is not among `choices`.
std::string suggest(std::string_view name, const std::vector<std::string>& choices);

/// A short checksum, the same on every machine and in every release.
std::string fingerprint(std::string_view text);

/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace gdncheck
