#include "harness/triage/read/characters.hpp"

#include <algorithm>
#include <array>

namespace gdncheck::triage {
namespace {

constexpr std::size_t kLongestPrefix = 8;  // what may stand before a rank's own, and be no statement

constexpr auto kSpellings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\uFEFF", ""},
    {"\u200B", ""},
    {"\u00A0", " "},
    {"\u3000", " "},
    {"\u2026", "..."},
    {"\u00D7", "x"},
    {"\u2212", "-"},
    {"\u2018", "'"},
    {"\u2019", "'"},
    {"\u201C", "\""},
    {"\u201D", "\""},
    {"\u3001", ","},
    {"\u3002", ". "},
    {"\u2502", "|"},
    {"\u2503", "|"},
    {"\u2192", "->"},
    {"\u2705", " PASS "},
    {"\u2713", " PASS "},
    {"\u274C", " FAIL "},
    {"\u2717", " FAIL "},
    {"&gt;", ">"},
    {"&lt;", "<"},
    {"&quot;", "\""},
    {"&#39;", "'"},
    {"&nbsp;", " "},
    {"\\\"", "\""},
    {"\\_", "_"},
    {"\\n", " "},
    {"`", ""},
});

/// Appends the plain form of what `text` starts with, and gives its length.
std::size_t take_special(std::string_view text, std::string& plain) {
  const auto byte = [&](std::size_t at) {
    return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
  };
  if (text.starts_with("\x1b[")) {
    const std::size_t end = text.substr(0, 32).find_first_not_of("0123456789;?", 2);
    if (end != std::string_view::npos && is_letter(text[end])) return end + 1;
  }
  const bool is_power = !plain.empty() && is_digit(plain.back()) && is_digit(static_cast<char>(byte(2)));
  if (text.starts_with("**")) {
    plain += is_power ? "^" : "";
    return 2;
  }
  if (byte(0) == 0xEF) {  // U+FF01 to U+FF5E are full-width copies of ASCII
    const int point = (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F);
    if (byte(1) >= 0x80 && byte(2) >= 0x80 && point >= 0xF01 && point <= 0xF5E) {
      plain += static_cast<char>(point - 0xF01 + '!');
      return 3;
    }
  }
  for (const auto& [special, ascii] : kSpellings) {
    if (special[0] != text[0] || !text.starts_with(special)) continue;
    plain += ascii;
    return special.size();
  }
  plain += text[0];
  return 1;
}

bool is_ordinary(char c) {
  return static_cast<unsigned char>(c) < 0x80 && c != '\n' && c != '\r' && c != '\x1b' && c != '*' &&
         c != '&' && c != '\\' && c != '`' && c != '[';
}

}  // namespace

bool take_plain_line(std::string_view& text, std::string& plain) {
  plain.clear();
  while (true) {
    const auto ordinary =
        static_cast<std::size_t>(std::ranges::find_if_not(text, is_ordinary) - text.begin());
    plain += text.substr(0, ordinary);
    text.remove_prefix(ordinary);
    if (text.empty() || text[0] == '\n' || text[0] == '\r') break;
    // Where line breaks were lost, a code fence or another rank's prefix still shows them.
    const bool is_prefix = text.starts_with("[rank") && text.size() > 5 && is_digit(text[5]);
    if (text.starts_with("```") || (is_prefix && plain.size() > kLongestPrefix)) {
      text.remove_prefix(is_prefix ? 0 : 3);
      return false;
    }
    text.remove_prefix(take_special(text, plain));
  }
  plain.erase(plain.find_last_not_of(" \t") + 1);
  const bool ends_line = !text.starts_with('\r');
  text.remove_prefix(text.empty() ? 0 : 1);
  return ends_line;
}

}  // namespace gdncheck::triage
