#include "reports/result.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace gdncheck::reports {
namespace {

constexpr std::array<std::string_view, 8> kStatusNames = {"pass", "fail",  "crash", "timeout",
                                                          "skip", "xfail", "xpass", "error"};

}  // namespace

std::string_view name(Status status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

std::optional<Status> status_named(std::string_view text) {
  const auto* found = std::ranges::find(kStatusNames, text);
  if (found == kStatusNames.end()) return std::nullopt;
  return static_cast<Status>(found - kStatusNames.begin());
}

bool is_acceptable(Status status) {
  return status == Status::pass || status == Status::skip || status == Status::xfail;
}

std::string describe(const Location& location) {
  std::vector<std::string> parts;
  const auto add_text = [&](const std::string& text) {
    if (!text.empty()) parts.push_back(text);
  };
  const auto add_index = [&](std::string_view label, std::optional<std::int64_t> index) {
    if (index) parts.push_back(fmt::format("{} {}", label, *index));
  };
  add_index("layer", location.layer);
  add_text(location.stage);
  add_text(location.direction);
  add_text(location.tensor);
  add_index("sequence", location.sequence);
  add_index("token", location.token);
  add_index("head", location.head);
  add_index("rank", location.rank);
  return fmt::format("{}", fmt::join(parts, ", "));
}

const CheckResult* find_check(const CaseResult& result, std::string_view name) {
  const auto found = std::ranges::find(result.checks, name, &CheckResult::name);
  return found == result.checks.end() ? nullptr : &*found;
}

std::optional<double> worst_score(const CaseResult& result) {
  std::optional<double> worst;
  for (const CheckResult& check : result.checks) {
    for (const TensorScore& tensor : check.tensors) worst = std::max(worst.value_or(0), tensor.score);
  }
  return worst;
}

std::string scenario_name(const CaseResult& result) { return result.name.substr(0, result.name.find(',')); }

}  // namespace gdncheck::reports
