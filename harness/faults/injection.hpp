#pragma once

#include "harness/levels/level.hpp"

namespace gdncheck {

/// One way to commit a fault of the catalogue, by wrapping a job's ops, inputs or communicators. In a subject
/// it tests the suites; in a twin of the oracle it tests a diagnosis. A fault may have several.
struct Injection {
  std::string_view fault;
  std::function<bool(const Case&)> applies;
  std::function<void(Job&)> apply;
  std::string_view variant;     // tells a fault's injections apart
  bool is_reproducible = true;  // false: no twin could match it, and a rule of the diagnosis names it
};

const std::vector<Injection>& injections();
std::vector<std::string> injectable_fault_ids();

/// The first injection of FAULT, or of FAULT=VARIANT, that applies to the case; or null.
const Injection* find_injection(std::string_view fault, const Case& test);

void inject(const Injection& injection, Job& job);

}  // namespace gdncheck
