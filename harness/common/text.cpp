#include "harness/common/text.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <re2/re2.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <cctype>
#include <numeric>
#include <utility>

namespace gdncheck {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

bool matches_glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

bool matches_regex(const std::string& pattern, std::string_view text) {
  return RE2::PartialMatch({text.data(), text.size()}, RE2(pattern, RE2::Quiet));
}

std::string regex_error(const std::string& pattern) { return RE2(pattern, RE2::Quiet).error(); }

std::string lowercase(std::string_view text) {
  std::string out(text);
  std::ranges::transform(out, out.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return out;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

std::string suggest(std::string_view name, const std::vector<std::string>& choices) {
  const std::string typed = lowercase(name.substr(0, 64));
  const auto distance = [&](const std::string& choice) { return edit_distance(typed, choice); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  const bool is_close = nearest != choices.end() && distance(*nearest) <= 1 + typed.size() / 4;
  return fmt::format("{}The choices are {}.", is_close ? fmt::format("Did you mean \"{}\"? ", *nearest) : "",
                     fmt::join(choices, ", "));
}

std::string fingerprint(std::string_view text) {
  boost::crc_32_type checksum;
  checksum.process_bytes(text.data(), text.size());
  return fmt::format("{:08x}", checksum.checksum());
}

std::string shell_word(std::string_view text) {
  std::string word(text);
  if (RE2::FullMatch(word, R"([\w@%+=:,./-]+)")) return word;
  RE2::GlobalReplace(&word, "'", R"('\\'')");
  return "'" + word + "'";
}

}  // namespace gdncheck
