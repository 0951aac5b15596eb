#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "harness/scenario/parse.hpp"
#include "harness/scenario/write.hpp"
#include "harness/selftest/random_cases.hpp"
#include "harness/selftest/selftest.hpp"
#include "reports/terminal.hpp"

namespace gdncheck {

bool test_false_alarms(WorkerClient& worker, const SubjectOptions& subject, int count,
                       std::uint64_t first_seed, const std::filesystem::path& out) {
  constexpr int kMostSkipsInARow = 2000;
  int executed = 0;
  int alarms = 0;
  double nearest = 0;
  std::map<std::string_view, int> by_level;
  for (std::uint64_t seed = first_seed, last_executed = seed;
       executed < count && seed - last_executed < kMostSkipsInARow; ++seed) {
    const Json scenario = random_scenario(seed);
    const Case test = parse_case(scenario, "selftest");
    const reports::CaseResult result = worker.run(test, subject, {.diagnose = false});
    if (result.status == reports::Status::skip) continue;
    last_executed = seed;
    ++by_level[name(test.level)];
    ++executed;
    if (result.status != reports::Status::pass) {
      ++alarms;
      fmt::print("{}    {}\n", reports::terminal_case(result, executed - 1, count), scenario.dump());
      std::fflush(stdout);
      if (!out.empty()) write_file(out / (test.name + ".json"), scenario_text(scenario));
      continue;
    }
    for (const reports::CheckResult& check : result.checks) {
      for (const reports::TensorScore& tensor : check.tensors) nearest = std::max(nearest, tensor.score);
    }
  }
  std::vector<std::string> levels;
  for (const auto& [level, cases] : by_level) levels.push_back(fmt::format("{} {}", cases, level));
  fmt::print("False alarms: {}/{} random cases on {} ({}); the nearest pass used {:.0f}% of its limit\n",
             alarms, executed, reports::printable(subject.name), fmt::join(levels, ", "), 100 * nearest);
  return alarms == 0 && executed == count;
}

}  // namespace gdncheck
