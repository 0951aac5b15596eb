#include "harness/selftest/selftest.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "harness/cli/command.hpp"
#include "harness/scenario/load.hpp"

namespace gdncheck {
namespace {

struct Options {
  SubjectOptions subject;
  std::vector<std::filesystem::path> suites;
  std::vector<std::string> faults;
  int detections = 1;
  int cases = 100;
  int seed = 0;
  std::filesystem::path out;
};

ExitStatus selftest(Options options) {
  WorkerClient worker;
  SubjectOptions& subject = options.subject;
  subject.name = worker.describe(subject).at("subject");
  const bool injects = (subject.name == "cpu" || subject.name == "cuda") && options.detections > 0;
  if (!injects && (options.cases == 0 || !options.faults.empty())) {
    throw BadInput(
        "nothing to do: faults need the subject cpu or cuda and --detections above 0, and false alarms need "
        "--cases");
  }
  bool has_passed = true;
  if (injects) {
    if (options.suites.empty()) {
      for (const char* suite : {"delta_rule", "smoke", "model", "layouts"})
        options.suites.push_back(resource("scenarios") / suite);
    }
    const bool is_whole = options.faults.empty();
    if (is_whole) options.faults = worker.ask({{"command", "faults"}}).at("faults");
    const std::vector<Case> cases = load_cases(options.suites);
    fmt::print("Injecting {} faults into the subject {}, on {} cases\n\n", options.faults.size(),
               subject.name, cases.size());
    std::fflush(stdout);
    has_passed = test_detection(worker, subject, cases, options.faults, options.detections);
    if (is_whole) has_passed = test_sensitivity(worker, subject) && has_passed;
  }
  if (options.cases > 0)
    has_passed = test_false_alarms(worker, subject, options.cases, options.seed, options.out) && has_passed;
  return has_passed ? ExitStatus::success : ExitStatus::nonconforming;
}

}  // namespace

Action selftest_command(Arguments& arguments) {
  const auto options = std::make_shared<Options>();
  arguments.add_subject(options->subject);
  arguments.add("--suite", options->suites,
                "Scenarios to inject faults on, in place of the shipped ones. May be repeated");
  arguments.add("--fault", options->faults, "Inject only this fault. May be repeated");
  arguments.add("--detections", options->detections,
                "Failing cases to diagnose for each fault. 0 injects none");
  arguments.add("--cases", options->cases, "Random cases on which the subject must raise no alarm");
  arguments.add("--seed", options->seed, "The first random case");
  arguments.add("--out", options->out, "The folder for the scenarios of false alarms");
  return [options] { return selftest(*options); };
}

}  // namespace gdncheck
