#include <fmt/format.h>

#include <algorithm>

#include "harness/cli/command.hpp"
#include "harness/runner/outcome.hpp"
#include "harness/runner/suite.hpp"
#include "harness/scenario/load.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

std::vector<Case> exported_cases(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (fs::exists(entry.path() / "inputs.safetensors")) files.push_back(entry.path() / "scenario.json");
  }
  if (files.empty() || fs::exists(folder / "inputs.safetensors")) {
    throw BadInput(fmt::format("{} is not an export. Name the folder that gdncheck export got as --out.",
                               folder.string()));
  }
  std::ranges::sort(files);
  return load_cases(files);
}

}  // namespace

Action judge_command(Arguments& arguments) {
  const auto options = std::make_shared<SuiteOptions>();
  options->subject.name = "outputs";
  arguments.add("DIR", options->subject.stored, "An export, with CASE/outputs.safetensors written into it");
  arguments.add("--name", options->subject.name, "What the reports call the subject");
  arguments.flag("--forward-only", options->subject.forward_only, "The subject has no gradients to give");
  arguments.add("--out", options->out, "The folder for results.json and the reports");
  arguments.add_filter(options->filters);
  arguments.add("--baseline", options->baseline,
                "An earlier results.json. Coverage lost since then fails the run");
  return [options] { return exit_status(run_suite(exported_cases(options->subject.stored), *options)); };
}

}  // namespace gdncheck
