#pragma once

#include "harness/runner/worker_client.hpp"

namespace gdncheck {

struct SuiteOptions {
  SubjectOptions subject;
  CaseOptions each;
  std::filesystem::path out;  // empty: no files
};

/// Runs the cases in order, printing each as it finishes and a summary at the end.
reports::RunResult run_suite(const std::vector<Case>& cases, const SuiteOptions& options);

}  // namespace gdncheck
