#include <fmt/ranges.h>

#include <future>
#include <nlohmann/json.hpp>

#include "harness/cli/command.hpp"
#include "harness/runner/installation.hpp"
#include "harness/runner/worker_client.hpp"
#include "harness/scenario/built_in.hpp"
#include "harness/scenario/load.hpp"
#include "reports/text.hpp"

namespace gdncheck {
namespace {

using nlohmann::json;

void print_row(std::string_view label, std::string_view text) {
  fmt::print("  {:<16} {}\n", reports::printable(label), reports::printable(text));
  std::fflush(stdout);
}

/// Each is {"name", "obstacle"}.
void print_probes(std::string_view title, const json& probes) {
  fmt::print("\n{}\n", title);
  for (const json& probe : probes) {
    const std::string obstacle = probe.at("obstacle");
    print_row(probe.at("name").get<std::string>(), obstacle.empty() ? "ready" : "missing: " + obstacle);
  }
}

/// Loads it in a worker of its own, as a run would.
std::string try_subject(const SubjectOptions& subject) {
  try {
    std::vector<std::string> versions;
    for (const auto& [key, value] : WorkerClient().describe(subject)) {
      if (key.starts_with("subject.")) versions.push_back(key.substr(key.find('.') + 1) + " " + value);
    }
    return versions.empty() ? "ready" : fmt::format("ready: {}", fmt::join(versions, ", "));
  } catch (const std::runtime_error& error) {
    std::string reason = reports::lines_of(error.what()).at(0);
    const std::size_t preamble = reason.starts_with("--subject ") ? reason.find(": ") : std::string::npos;
    return "missing: " + (preamble == std::string::npos ? reason : reason.substr(preamble + 2));
  }
}

void print_subjects(const std::vector<std::string>& names, const SubjectOptions& options) {
  std::vector<std::future<std::string>> states;  // each imports torch, which takes seconds
  for (const std::string& name : names) {
    states.push_back(
        std::async(std::launch::async, try_subject, SubjectOptions{.name = name, .python = options.python}));
  }
  fmt::print("\nSubjects\n");
  for (std::size_t i = 0; i < names.size(); ++i) print_row(names[i], states[i].get());
}

ExitStatus show_info(const SubjectOptions& options) {
  fmt::print("Installation\n");
  print_row("program", program_folder().string());
  print_row("python", options.python.empty() ? default_python() : options.python);
  print_row("torch", torch_folder().string());
  const json info = WorkerClient().ask({{"command", "capabilities"}});
  for (const auto& item : info.at("environment").items())
    print_row(item.key(), item.value().get<std::string>());
  print_probes("Devices", info.at("devices"));
  print_probes("Paths of the delta rule", info.at("delta_rule"));
  print_probes("Attention backends of cuda and cpu, in bf16", info.at("attention"));
  print_subjects(
      options.name.empty() ? info.at("subjects").get<std::vector<std::string>>() : std::vector{options.name},
      options);
  fmt::print("\nBuilt-in suites\n");
  for (const std::string& suite : built_in_suites()) {
    print_row(suite, reports::counted(std::ssize(load_cases({resource("scenarios") / suite})), "case"));
  }
  return ExitStatus::success;
}

}  // namespace

Action info_command(Arguments& arguments) {
  const auto options = std::make_shared<SubjectOptions>();
  arguments.add("--subject", options->name, "Try this subject alone. Default: every built-in one");
  arguments.add("--python", options->python, "The interpreter in which outside subjects run");
  return [options] { return show_info(*options); };
}

}  // namespace gdncheck
