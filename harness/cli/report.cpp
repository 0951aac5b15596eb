#include <fmt/format.h>

#include <algorithm>

#include "harness/cli/command.hpp"
#include "harness/runner/history.hpp"
#include "harness/runner/outcome.hpp"
#include "harness/runner/results_folder.hpp"
#include "reports/baseline.hpp"
#include "reports/merge.hpp"
#include "reports/terminal.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

struct Options {
  std::vector<fs::path> paths;
  fs::path out;
  fs::path baseline;
};

/// A folder may be one run's, or hold those of many, as downloaded CI artefacts do.
std::vector<fs::path> results_files(const fs::path& path, const fs::path& out) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
    if (entry.path().filename() == "results.json") files.push_back(entry.path());
  }
  if (files.empty()) throw BadInput(fmt::format("{} holds no results.json", path.string()));
  if (files.size() > 1 && fs::exists(out)) {  // leave out what an earlier merge wrote
    std::erase_if(files, [&](const fs::path& file) { return fs::equivalent(file.parent_path(), out); });
  }
  std::ranges::sort(files);
  return files;
}

reports::RunResult read_all(const Options& options) {
  std::vector<reports::RunResult> runs;
  for (const fs::path& path : options.paths) {
    for (const fs::path& file : results_files(path, options.out)) runs.push_back(read_results(file));
  }
  try {
    return reports::merge(std::move(runs));
  } catch (const std::invalid_argument& error) {
    throw BadInput(error.what());
  }
}

ExitStatus report(const Options& options) {
  reports::RunResult run = read_all(options);
  if (!options.baseline.empty()) {
    reports::RunResult baseline = read_baseline(options.baseline);
    const std::vector<std::string> subjects = subjects_of(run);
    if (subjects.size() == 1 && subjects_of(baseline).size() == 1) {
      baseline = narrow_baseline(std::move(baseline), subjects.front());
    }
    run.baseline = reports::compare(baseline, run, [&](const std::string&) { return run.complete; });
  }
  ResultsFolder(options.out).finish(run);
  fmt::print("{}", reports::terminal_report(run, reports::wants_colour()));
  if (!options.out.empty())
    fmt::print("Report: {}\n", reports::printable((options.out / "report.html").string()));
  return exit_status(run);
}

}  // namespace

Action report_command(Arguments& arguments) {
  const auto options = std::make_shared<Options>();
  arguments.add("RESULTS", options->paths, "results.json files, or folders that hold them at any depth");
  arguments.add("--out", options->out, "The folder for the merged results.json and its reports");
  arguments.add("--baseline", options->baseline,
                "An earlier results.json. Coverage lost since then fails the report");
  return [options] { return report(*options); };
}

}  // namespace gdncheck
