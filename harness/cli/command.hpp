#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "harness/common/errors.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace gdncheck {

struct SubjectOptions;
struct CaseOptions;

/// A subcommand's arguments. It keeps CLI11, which is slow to compile, to one file.
class Arguments {
 public:
  explicit Arguments(CLI::App& app) : m_app(app) {}

  /// A name without dashes is positional. Those are required, and so is any option with `is_required`.
  template <class Value>
  void add(const std::string& name, Value& value, const std::string& help, bool is_required = false);
  void add_optional_paths(std::vector<std::filesystem::path>& paths, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);

  /// --subject and --python.
  void add_subject(SubjectOptions& subject);
  /// --timeout and --no-diagnosis.
  void add_case_options(CaseOptions& options);
  /// --filter.
  void add_filter(std::vector<std::string>& patterns);

  [[nodiscard]] CLI::App& app() const { return m_app; }

 private:
  CLI::App& m_app;
};

/// Runs once the arguments have been parsed.
using Action = std::function<ExitStatus()>;

// Each declares its arguments and gives its action. main.cpp lists them.
Action run_command(Arguments& arguments);
Action report_command(Arguments& arguments);
Action info_command(Arguments& arguments);
Action lint_command(Arguments& arguments);
Action reproduce_command(Arguments& arguments);
Action export_command(Arguments& arguments);
Action judge_command(Arguments& arguments);
Action compare_command(Arguments& arguments);
Action shrink_command(Arguments& arguments);
Action selftest_command(Arguments& arguments);

}  // namespace gdncheck
