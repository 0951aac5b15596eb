#include "reports/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <limits>

namespace gdncheck::reports {
namespace {

bool is_control(char32_t c) {
  const bool reorders_text = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || reorders_text || c == 0xfffe || c == 0xffff;
}

}  // namespace

std::string printable(std::string_view text) {
  using Utf8 = boost::locale::utf::utf_traits<char>;
  std::string out;
  for (const auto* next = text.begin(); next != text.end();) {
    const auto* start = next;
    const char32_t c = Utf8::decode(next, text.end());
    if (c == boost::locale::utf::illegal || c == boost::locale::utf::incomplete) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      next = start + 1;
    } else if (is_control(c)) {
      out += fmt::format(fmt::runtime(c < 0x80 ? "\\x{:02x}" : "\\u{:04x}"), static_cast<unsigned>(c));
    } else {
      out.append(start, next);
    }
  }
  return out;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string share_of_limit(double score) {
  if (!(score < std::numeric_limits<float>::max())) return "not finite";  // as results.json stores it
  return score <= 1 ? fmt::format("{:.0f}% of limit", 100 * score) : fmt::format("{:.3g}x limit", score);
}

std::string duration_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.1f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace gdncheck::reports
