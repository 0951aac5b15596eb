#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Wording that all reports share.
namespace gdncheck::reports {

/// `text` as valid UTF-8 with its control characters spelt out, so that a name or log cannot drive a terminal
/// or break an XML file.
std::string printable(std::string_view text);

std::vector<std::string> lines_of(std::string_view text);

/// "1 case", "2 cases".
std::string counted(std::int64_t count, std::string_view noun);

/// A score: "84% of limit", "12.5x limit" or "not finite".
std::string share_of_limit(double score);

/// "1.7 s", "12 min", "2.5 h".
std::string duration_text(double seconds);

}  // namespace gdncheck::reports
