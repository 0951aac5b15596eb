#include "harness/checks/checks.hpp"

namespace gdncheck {
namespace {

struct Check {
  std::string_view name;
  Verdict (*run)(Examination& exam);
};

constexpr std::array kChecks = {
    Check{"tensors", check_tensors},
    Check{"finite", check_finite},
    Check{"outputs", check_outputs},
    Check{"argmax", check_argmax},
    Check{"routing", check_routing},
    Check{"gradients", check_gradients},
    Check{"replicas", check_replicas},
    Check{"optimizer", check_optimizer},  // before further runs, since it frees the updated weights
    Check{"layers", check_layers},
    Check{"repeat", check_repeat},  // before the exact checks, which need to know whether it held
    Check{"isolation", check_isolation},
    Check{"causality", check_causality},
    Check{"huggingface", check_huggingface},
    Check{"round_trip", check_round_trip},
    Check{"decode", check_decode},
};

}  // namespace

void run_checks(Examination& exam, std::vector<reports::CheckResult>& results) {
  for (const Check& check : kChecks) {
    Verdict result;
    try {
      result = check.run(exam);
    } catch (const Unsupported& reason) {
      result = {.status = reports::Status::skip, .summary = reason.what()};
    }
    if (!result) continue;
    result->name = check.name;
    results.push_back(std::move(*result));
  }
}

}  // namespace gdncheck
