#include "harness/shrink/failure.hpp"

#include <re2/re2.h>

#include <algorithm>

namespace gdncheck {
namespace {

using reports::Status;

/// A crash's message, or else the first check that failed and its tensor.
std::string symptom(const reports::CaseResult& result) {
  std::string text =
      result.status == Status::crash ? result.message.substr(0, result.message.find('\n')) : "";
  const auto check = std::ranges::find(result.checks, Status::fail, &reports::CheckResult::status);
  if (result.status == Status::fail && check != result.checks.end()) {
    text = check->name + " " + (check->where ? check->where->tensor : "");
  }
  static const RE2 kIncidentals(R"(, in the step .*|0x[[:xdigit:]]+|[\d, ]+)");
  RE2::GlobalReplace(&text, kIncidentals, " ");
  return text;
}

std::set<std::string> confirmed_faults(const reports::CaseResult& result) {
  std::set<std::string> faults;
  for (const reports::Finding& finding : result.findings) {
    if (finding.severity == "error" && finding.confidence == "confirmed") faults.insert(finding.fault);
  }
  return faults;
}

}  // namespace

Failure::Failure(const reports::CaseResult& result)
    : m_status(result.status), m_faults(confirmed_faults(result)), m_symptom(symptom(result)) {}

bool Failure::is_shown_by(const reports::CaseResult& result) const {
  if (result.status != m_status) return false;
  return is_named() ? confirmed_faults(result) == m_faults : symptom(result) == m_symptom;
}

}  // namespace gdncheck
