#include <fmt/format.h>

#include "harness/checks/checks.hpp"

namespace gdncheck {
namespace {

struct Tally {
  int finite = 0;
  int all = 0;

  void add(bool is_finite) {
    finite += is_finite ? 1 : 0;
    ++all;
  }
};

}  // namespace

Verdict check_finite(Examination& exam) {
  Tally gradients;
  Tally gdn_gradients;
  const Score* first_broken = nullptr;
  if (exam.scores().empty()) return std::nullopt;  // the tensors check has failed
  for (const Score& score : exam.scores()) {
    const bool is_finite = score.only_actual_broken == 0;
    if (!is_finite && first_broken == nullptr) first_broken = &score;
    const Role role = role_of(score.name);
    if (!role.is_gradient || role.is_tap || score.name == "d.hidden") continue;
    gradients.add(is_finite);
    if (score.name.find(".linear_attn.") != std::string::npos) gdn_gradients.add(is_finite);
  }

  std::string summary =
      gradients.all == 0 ? "no gradients" : fmt::format("{}/{} gradients", gradients.finite, gradients.all);
  if (gdn_gradients.all > 0)
    summary += fmt::format(", {}/{} of them GDN's", gdn_gradients.finite, gdn_gradients.all);
  summary += first_broken == nullptr
                 ? "; all outputs"
                 : fmt::format("; the first NaN or overflow is in {}", first_broken->name);
  reports::CheckResult result = verdict(first_broken == nullptr, summary);
  result.headline = exam.test.has_layers() && gradients.all > 0;
  result.figures = {{"gradients", gradients.all},
                    {"finite_gradients", gradients.finite},
                    {"gdn_gradients", gdn_gradients.all},
                    {"finite_gdn_gradients", gdn_gradients.finite}};
  if (first_broken != nullptr) result.where = first_broken->where;
  return result;
}

}  // namespace gdncheck
