#pragma once

#include <string>
#include <string_view>

namespace gdncheck::triage {

inline constexpr std::string_view kDigits = "0123456789";

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
inline bool is_letter(char c) { return to_lower(c) >= 'a' && to_lower(c) <= 'z'; }
inline bool is_word(char c) { return is_letter(c) || is_digit(c) || c == '_'; }

/// Moves the first line of `text` into `plain`, without colours or markdown's emphasis and with typographic
/// punctuation as ASCII. False if it ended within a line of the file, as at a progress bar's carriage return.
bool take_plain_line(std::string_view& text, std::string& plain);

}  // namespace gdncheck::triage
