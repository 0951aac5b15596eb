#include <fmt/format.h>

#include "harness/cli/command.hpp"
#include "harness/runner/outcome.hpp"
#include "harness/runner/selection.hpp"
#include "harness/runner/suite.hpp"
#include "harness/scenario/load.hpp"
#include "reports/text.hpp"

namespace gdncheck {
namespace {

struct Options : SuiteOptions {
  std::vector<std::filesystem::path> paths;
  bool list = false;
};

ExitStatus run(const Options& options) {
  std::vector<Case> cases = load_cases(options.paths);
  if (!options.list) return exit_status(run_suite(std::move(cases), options));
  const Selection selection(std::move(cases), options.filters, options.shard);
  for (const Case* test : selection.cases()) fmt::print("{}\n", reports::printable(test->name));
  return ExitStatus::success;
}

}  // namespace

Action run_command(Arguments& arguments) {
  const auto options = std::make_shared<Options>();
  arguments.add("PATH", options->paths, "Scenario files, folders of them, or built-in suites such as smoke");
  arguments.add_subject(options->subject);
  arguments.add("--name", options->name, "What the reports call the subject");
  arguments.add("--out", options->out, "The folder for results.json and the reports");
  arguments.add_filter(options->filters);
  arguments.add("--shard", options->shard, "I/N: every Nth case, from the Ith. Count from 1 or from 0");
  arguments.add("--jobs", options->jobs, "How many cases run at once");
  arguments.add("--baseline", options->baseline,
                "An earlier results.json. Coverage lost since then fails the run");
  arguments.flag("--resume", options->resume, "Keep the cases that an interrupted run in --out finished");
  arguments.flag("--list", options->list, "Print the cases' names, and run nothing");
  arguments.add_case_options(options->each);
  return [options] { return run(*options); };
}

}  // namespace gdncheck
