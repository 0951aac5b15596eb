#include "harness/runner/suite.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "reports/terminal.hpp"
#include "reports/writers.hpp"

namespace gdncheck {
namespace {

void write_reports(const reports::RunResult& run, const std::filesystem::path& folder) {
  if (folder.empty()) return;
  for (const reports::Writer& writer : reports::writers())
    write_file(folder / writer.file, writer.write(run));
}

/// One line that each call overwrites, on a terminal only.
void show_progress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\x1b[K{:.79}", reports::printable(text));
}

void print(const std::string& text) {
  show_progress("");
  fmt::print("{}", text);
  std::fflush(stdout);
}

}  // namespace

reports::RunResult run_suite(const std::vector<Case>& cases, const SuiteOptions& options) {
  WorkerClient worker;
  reports::RunResult run{.environment = worker.describe(options.subject)};
  SubjectOptions subject = options.subject;
  subject.name = run.environment.at("subject");
  write_reports(run, options.out);  // an unwritable folder is found now, and an earlier run's pass is gone
  print(reports::printable(
            fmt::format("Subject {}, references on {}", subject.name, run.environment.at("device"))) +
        "\n");
  try {
    for (const Case& test : cases) {
      const std::size_t index = run.cases.size();
      worker.on_step = [&](const std::string& step) {
        show_progress(fmt::format("[{}/{}] {}: {}", index + 1, cases.size(), test.name, step));
      };
      run.cases.push_back(worker.run(test, subject, options.each));
      print(reports::terminal_case(run.cases.back(), index, cases.size()));
    }
  } catch (...) {
    write_reports(run, options.out);
    throw;
  }
  run.complete = true;
  write_reports(run, options.out);
  print(reports::terminal_summary(run));
  return run;
}

}  // namespace gdncheck
