#include <fmt/ranges.h>

#include "harness/checks/checks.hpp"

namespace gdncheck {

Verdict check_tensors(Examination& exam) {
  constexpr std::size_t kShown = 3;
  const std::vector<std::string>& defects = exam.defects;
  if (defects.empty()) {
    const std::size_t frozen = exam.test.frozen.size();
    reports::CheckResult result = verdict(
        true, fmt::format("{} returned, none missing{}", exam.outputs.tensors.size(),
                          frozen == 0 ? "" : fmt::format("; {} frozen parameters have no gradient", frozen)));
    result.headline = frozen > 0;
    return result;
  }
  const std::size_t shown = std::min(defects.size(), kShown);
  return verdict(
      false, fmt::format("{}{}", fmt::join(std::span(defects).first(shown), "; "),
                         defects.size() > shown ? fmt::format("; and {} more", defects.size() - shown) : ""));
}

}  // namespace gdncheck
