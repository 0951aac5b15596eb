#include "harness/cli/command.hpp"
#include "harness/runner/outcome.hpp"
#include "harness/runner/suite.hpp"
#include "harness/scenario/load.hpp"

namespace gdncheck {

Action run_command(Arguments& arguments) {
  struct Options : SuiteOptions {
    std::vector<std::filesystem::path> paths;
    std::vector<std::string> filters;
  };
  const auto options = std::make_shared<Options>();
  arguments.add("PATH", options->paths, "Scenario files, or folders of them");
  arguments.add_subject(options->subject);
  arguments.add("--out", options->out, "The folder for results.json and the reports");
  arguments.add_filter(options->filters);
  arguments.add_case_options(options->each);
  return [options] {
    return exit_status(run_suite(filter_cases(load_cases(options->paths), options->filters), *options));
  };
}

}  // namespace gdncheck
