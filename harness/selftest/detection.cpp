#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/common/errors.hpp"
#include "harness/faults/variants.hpp"
#include "harness/scenario/parse.hpp"
#include "harness/selftest/selftest.hpp"
#include "reports/terminal.hpp"

namespace gdncheck {
namespace {

using reports::CaseResult;
using reports::CheckResult;
using reports::Status;

constexpr double kUsualAgreement = 0.95;

/// From worst to best.
enum class Naming : std::uint8_t { misnamed, unexplained, among_suspects, named };

struct Record {
  std::string fault;
  std::vector<Naming> namings;  // one for each detection
  std::string worst;            // the worst of them, in words
  std::optional<bool> usual;    // whether the usual criterion fails the first whole model that we fail
};

CaseResult run_with(WorkerClient& worker, SubjectOptions subject, const std::string& fault, const Case& test,
                    bool diagnose) {
  subject.name += "+" + fault;
  CaseResult result = worker.run(test, subject, {.diagnose = diagnose});
  if (result.status == Status::error)
    throw std::runtime_error(fmt::format("{} on {}: {}", subject.name, test.name, result.message));
  return result;
}

void require_clean(WorkerClient& worker, const SubjectOptions& subject, const Case& test) {
  const CaseResult clean = worker.run(test, subject);
  if (clean.status == Status::pass) return;
  throw BadInput(fmt::format("{}This case does not pass with no fault injected, so it can show nothing.",
                             reports::terminal_case(clean, 0, 1)));
}

bool has_failed(const CaseResult& result) {
  return result.status == Status::fail || result.status == Status::crash;
}

/// What reports usually check by hand: argmax agreement, top-5 containment and finite gradients.
bool fails_usual_criterion(const CaseResult& result) {
  return result.status == Status::crash || std::ranges::any_of(result.checks, [](const CheckResult& check) {
           const auto figure = [&](const char* name) { return check.figures.at(name); };
           if (check.name == "finite") return figure("finite_gradients") < figure("gradients");
           return check.name == "argmax" && (figure("agreeing") < kUsualAgreement * figure("positions") ||
                                             figure("in_top_5") < figure("positions"));
         });
}

void note_detection(const CaseResult& result, Record& record) {
  std::vector<std::string> names;
  for (const reports::Finding& finding : result.findings) {
    if (finding.severity == "error" && finding.fault != "unexplained") names.push_back(finding.fault);
  }
  const bool is_among = std::ranges::count(names, record.fault.substr(0, record.fault.find('='))) > 0;
  const auto confirmed = std::ranges::count(result.findings, "confirmed", &reports::Finding::confidence);
  const Naming naming = names.empty()                   ? Naming::unexplained
                        : is_among && names.size() == 1 ? Naming::named
                        : is_among && confirmed == 0    ? Naming::among_suspects
                                                        : Naming::misnamed;
  if (record.namings.empty() || naming < std::ranges::min(record.namings)) {
    constexpr std::array kWords = {"MISNAMED", "unexplained", "among suspects", "named"};
    const bool lists = naming == Naming::misnamed || naming == Naming::among_suspects;
    record.worst = fmt::format("{:<15}{}{}", kWords.at(static_cast<std::size_t>(naming)),
                               reports::printable(result.name),
                               lists ? fmt::format(": {}", fmt::join(names, ", ")) : "");
  }
  record.namings.push_back(naming);
}

bool print_records(const std::vector<Record>& records) {
  std::size_t detected = 0;
  std::vector<Naming> namings;
  fmt::print("{:<26}{:<10}{:<8}{:<15}{}\n", "fault", "detected", "usual", "diagnosis", "case");
  for (const Record& record : records) {
    detected += record.namings.empty() ? 0 : 1;
    namings.insert(namings.end(), record.namings.begin(), record.namings.end());
    fmt::print("{:<26}{:<10}{:<8}{}\n", record.fault, record.namings.empty() ? "NO" : "yes",
               !record.usual   ? "-"
               : *record.usual ? "yes"
                               : "no",
               record.worst);
  }
  const auto count = [&](Naming naming) { return std::ranges::count(namings, naming); };
  const auto usual = [&](bool caught) {
    return std::ranges::count(records, std::optional(caught), &Record::usual);
  };
  fmt::print("\nDetected: {}/{} faults\n", detected, records.size());
  fmt::print("Named: {}/{} failures; {} among several suspects, {} unexplained, {} misnamed\n",
             count(Naming::named), namings.size(), count(Naming::among_suspects), count(Naming::unexplained),
             count(Naming::misnamed));
  fmt::print(
      "The usual criterion ({:.0f}% argmax agreement, top-5, finite gradients) catches {} of the {} that "
      "fail a whole model\n",
      100 * kUsualAgreement, usual(true), usual(true) + usual(false));
  return detected == records.size() && 10 * count(Naming::named) >= 9 * std::ssize(namings) &&
         count(Naming::misnamed) == 0;
}

}  // namespace

bool test_detection(WorkerClient& worker, const SubjectOptions& subject, const std::vector<Case>& cases,
                    const std::vector<std::string>& faults, int detections) {
  std::vector<Record> records;
  for (const std::string& fault : faults) records.push_back({.fault = fault});
  // Case by case, so that all faults share one run of the oracle.
  for (const Case& test : cases) {
    bool is_known_clean = false;
    for (Record& record : records) {
      const bool is_wanted = std::ssize(record.namings) < detections;
      const bool informs_usual = test.level == Level::model && !record.usual;
      if (!is_wanted && !informs_usual) continue;
      const CaseResult result = run_with(worker, subject, record.fault, test, is_wanted);
      if (!has_failed(result)) continue;
      if (!std::exchange(is_known_clean, true)) require_clean(worker, subject, test);
      if (is_wanted) note_detection(result, record);
      if (informs_usual) record.usual = fails_usual_criterion(result);
    }
  }
  return print_records(records);
}

bool test_sensitivity(WorkerClient& worker, const SubjectOptions& subject) {
  bool has_detected = true;
  for (const char* dtype : {"bf16", "fp32"}) {
    const Case test = parse_case({{"name", "deep"},
                                  {"level", "model"},
                                  {"model", {{"preset", "tiny"}, {"layers", 24}}},
                                  {"batch", {{"sequences", {100, 28}}}},
                                  {"dtype", dtype}},
                                 "selftest");
    const auto run = [&](std::string_view percent) {
      return run_with(worker, subject, fmt::format("gradient-probe={}", percent), test, false);
    };
    const auto smallest = [&](const auto& is_caught) -> std::string {
      const auto* missed = std::ranges::partition_point(
          kProbePercents, [&](std::string_view percent) { return is_caught(run(percent)); });
      return missed == kProbePercents.begin() ? "none" : fmt::format("{}%", *(missed - 1));
    };
    const std::string ours = smallest(has_failed);
    const std::string end_to_end = smallest([](const CaseResult& result) {
      return std::ranges::find(result.checks, "gradients", &CheckResult::name)->status == Status::fail;
    });
    fmt::print("Smallest error detected in one layer's dv, at 24 layers in {}: {} ({} end to end)\n", dtype,
               ours, end_to_end);
    has_detected = has_detected && ours != "none" && !has_failed(worker.run(test, subject));
  }
  return has_detected;
}

}  // namespace gdncheck
