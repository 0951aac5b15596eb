#include "harness/runner/outcome.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/common/text.hpp"
#include "reports/verdict.hpp"

namespace gdncheck {
namespace {

using reports::CaseResult;
using reports::Status;

constexpr std::int64_t kListedSequences = 4096;

void require_refusal(const std::string& pattern, bool has_raised, CaseResult& result) {
  if (result.status != Status::pass && !has_raised) return;  // it was skipped, or died
  const bool matches = has_raised && matches_regex(pattern, result.message);
  result.status = matches ? Status::pass : Status::fail;
  result.checks.push_back(
      {.name = "refusal",
       .status = result.status,
       .summary = matches      ? "refused with " + result.message
                  : has_raised ? fmt::format("/{}/ does not match {}", pattern, result.message)
                               : fmt::format("returned an output instead of raising /{}/", pattern),
       .headline = true});
  result.message.clear();
}

/// How the failure differs from the declared one; empty if it does not.
std::string departure(const KnownFailure& known, const CaseResult& result) {
  if (!known.status.empty() && known.status != name(result.status)) {
    return fmt::format("its known_failure expects the status {}", known.status);
  }
  if (known.faults.empty()) return "";
  bool is_found = false;
  bool has_another = false;
  for (const reports::Finding& finding : result.findings) {
    if (known.faults.contains(finding.fault)) {
      is_found = true;
    } else if (finding.severity != "warning") {
      has_another |= finding.confidence == "confirmed" || finding.fault == "unexplained";
    }
  }
  if (is_found && !has_another) return "";
  return fmt::format("its known_failure expects {}{}", fmt::join(known.faults, " or "),
                     is_found ? " alone" : "");
}

void expect_failure(const KnownFailure& known, CaseResult& result) {
  if (result.status == Status::skip || result.status == Status::error) return;
  if (result.status == Status::pass) {
    result.status = Status::xpass;
    result.message = fmt::format("it passes, so remove or narrow its known_failure: {}", known.reason);
  } else if (const std::string difference = departure(known, result); difference.empty()) {
    result.status = Status::xfail;
    result.message = fmt::format("{}\n{}", known.reason, result.message);
    if (result.message.ends_with('\n')) result.message.pop_back();
  } else {
    result.message = fmt::format("it fails differently: {}\n{}", difference, result.message);
  }
}

}  // namespace

void describe_case(const Case& test, CaseResult& result) {
  result.name = test.name;
  result.file = test.file;
  result.settings = {{"level", std::string(name(test.level))},
                     {"model", test.model_name},
                     {"dtype", std::string(name(test.dtype))},
                     {"layout", describe(test.layout)}};
  if (test.runs_attention())
    result.settings["attention"] = test.attention.empty() ? "default" : test.attention;
  for (const Segment& segment : test.batch.segments) {
    if (!segment.is_padding && ++result.sequence_count <= kListedSequences) {
      result.sequences.push_back({result.tokens, segment.length});
    }
    result.tokens += segment.length;
  }
}

void apply_expectation(const Expectation& expect, bool has_raised, CaseResult& result) {
  if (expect.raises) require_refusal(*expect.raises, has_raised, result);
  if (expect.known_failure) expect_failure(*expect.known_failure, result);
}

ExitStatus exit_status(const reports::RunResult& run) {
  switch (verdict_of(run).outcome) {
    case reports::Outcome::pass:
      return ExitStatus::success;
    case reports::Outcome::fail:
      return ExitStatus::nonconforming;
    case reports::Outcome::error:
      return ExitStatus::internal_error;
    default:
      return ExitStatus::bad_input;
  }
}

}  // namespace gdncheck
