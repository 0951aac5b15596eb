#include "harness/runner/outcome.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "harness/common/text.hpp"
#include "harness/faults/catalogue.hpp"

namespace gdncheck {
namespace {

using reports::CaseResult;
using reports::Status;

constexpr std::int64_t kListedSequences = 4096;
constexpr std::int64_t kGridLimit = 65'535;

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

void expect_failure(const KnownFailure& known, CaseResult& result) {
  if (result.status == Status::skip || result.status == Status::error) return;
  if (result.status == Status::pass) {
    result.status = Status::xpass;
    result.message = fmt::format("it passes, so remove its known_failure: {}", known.reason);
  } else if (known.fault.empty() ||
             std::ranges::count(result.findings, known.fault, &reports::Finding::fault) > 0) {
    result.status = Status::xfail;
    result.message = known.reason;
  } else {
    result.message = fmt::format("it was expected to fail, but by {}\n{}", known.fault, result.message);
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

void explain_crash(const Case& test, CaseResult& result) {
  if (result.status != Status::crash || !test.runs_delta_rule()) return;
  const std::int64_t segments = std::ssize(test.batch.told.offsets) - 1;
  const std::int64_t heads = test.model.value_heads / test.layout.tp / test.layout.cp;
  if (segments * heads > kGridLimit &&
      matches_regex("(?i)invalid (configuration )?argument", result.message)) {
    result.findings.push_back(
        name_fault("grid-limit", true,
                   fmt::format("The launch was refused, and {} segments x {} heads = {}.", segments, heads,
                               segments * heads)));
  }
}

void apply_expectation(const Expectation& expect, bool has_raised, CaseResult& result) {
  if (expect.raises) require_refusal(*expect.raises, has_raised, result);
  if (expect.known_failure) expect_failure(*expect.known_failure, result);
}

ExitStatus exit_status(const reports::RunResult& run) {
  const auto count = [&](Status status) {
    return std::ranges::count(run.cases, status, &CaseResult::status);
  };
  if (!run.complete || count(Status::error) > 0) return ExitStatus::internal_error;
  if (count(Status::skip) == std::ssize(run.cases)) return ExitStatus::bad_input;
  const bool conforms = std::ranges::all_of(run.cases, reports::is_acceptable, &CaseResult::status);
  return conforms ? ExitStatus::success : ExitStatus::nonconforming;
}

}  // namespace gdncheck
