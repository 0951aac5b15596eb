#pragma once

#include "harness/runner/worker_client.hpp"
#include "reports/run.hpp"

namespace gdncheck {

struct SuiteOptions {
  SubjectOptions subject;
  CaseOptions each;
  std::string name;  // what the reports call the subject; empty: its own name
  std::vector<std::string> filters;
  std::string shard;               // "I/N"; empty: all cases
  std::filesystem::path out;       // empty: no files
  std::filesystem::path baseline;  // empty: no comparison
  int jobs = 1;
  bool resume = false;  // keep what an interrupted run in `out` finished
};

/// Runs the selected cases, printing each as it finishes and a summary at the end. Throws BadInput and
/// Interrupted.
reports::RunResult run_suite(std::vector<Case> cases, const SuiteOptions& options);

}  // namespace gdncheck
