#include <fmt/format.h>

#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>
#include <sstream>

#include "reports/tables/groups.hpp"
#include "reports/terminal.hpp"
#include "reports/verdict.hpp"
#include "reports/writers.hpp"

// JUnit XML as Jenkins, GitLab and GitHub's actions read it: one suite for each subject.
namespace gdncheck::reports {
namespace {

using boost::property_tree::ptree;

void set(ptree& element, const std::string& attribute, const auto& value) {
  element.put("<xmlattr>." + attribute, printable(fmt::format("{}", value)));
}

/// The child that marks a test with this status; null for a pass.
const char* mark_of(Status status) {
  if (status == Status::pass) return nullptr;
  if (is_acceptable(status)) return "skipped";
  return status == Status::fail || status == Status::xpass ? "failure" : "error";
}

std::string one_line_reason(const CaseResult& result) {
  if (const std::vector<std::string> lines = lines_of(result.message); !lines.empty()) return lines.front();
  for (const Finding& finding : result.findings) {
    if (finding.severity != "warning") return fmt::format("{}: {}", finding.fault, finding.explanation);
  }
  for (const CheckResult& check : result.checks) {
    if (check.status == Status::fail) return fmt::format("{}: {}", check.name, check.summary);
  }
  return std::string(name(result.status));
}

void add_test(const CaseResult& result, ptree& suite) {
  ptree& test = suite.add_child("testcase", {});
  set(test, "name", result.name);
  set(test, "classname", result.subject);
  if (!result.file.empty()) set(test, "file", result.file);
  set(test, "time", fmt::format("{:.3f}", result.seconds));
  if (const char* mark = mark_of(result.status)) {
    ptree& child = test.add(mark, is_acceptable(result.status) ? "" : terminal_details(result));
    set(child, "type", name(result.status));
    set(child, "message", one_line_reason(result));
  }
  if (result.log.empty()) return;
  std::string log;
  for (const std::string& line : lines_of(result.log)) log += printable(line) + '\n';
  test.add("system-err", log);
}

struct Totals {
  std::map<std::string, int> marks;
  int tests = 0;
  double seconds = 0;

  void add(const CaseResult& result) {
    ++tests;
    seconds += result.seconds;
    if (const char* mark = mark_of(result.status)) ++marks[mark];
  }

  void write(ptree& element) {
    set(element, "tests", tests);
    set(element, "failures", marks["failure"]);
    set(element, "errors", marks["error"]);
    set(element, "skipped", marks["skipped"]);
    set(element, "time", fmt::format("{:.3f}", seconds));
  }
};

/// Whatever fails the run without being a case, so that no reader of this file alone sees a pass.
std::vector<CaseResult> failures_of_the_run(const RunResult& run) {
  std::vector<CaseResult> tests;
  const Verdict verdict = verdict_of(run);
  if (verdict.outcome == Outcome::incomplete || verdict.outcome == Outcome::empty) {
    tests.push_back(
        {.name = "the run", .subject = "gdncheck", .message = verdict.word + ": " + verdict.reason});
  }
  if (!run.baseline) return tests;
  for (const Change& change : run.baseline->changes) {
    if (!change.loses_coverage) continue;
    tests.push_back({.name = "coverage of " + change.name,
                     .subject = change.subject,
                     .status = Status::fail,
                     .message = fmt::format("{}: {}", change.kind, change.detail)});
  }
  return tests;
}

}  // namespace

std::string write_junit(const RunResult& run) {
  const std::vector<CaseResult> extra = failures_of_the_run(run);
  std::vector<const CaseResult*> tests;
  Groups by_subject;
  for (const auto* list : {&run.cases, &extra}) {
    for (const CaseResult& result : *list) {
      by_subject.add({result.subject}, tests.size());
      tests.push_back(&result);
    }
  }

  ptree document;
  ptree& root = document.add_child("testsuites", {});
  set(root, "name", "gdncheck");
  Totals all;
  for (const auto& [subject, indices] : by_subject) {
    ptree& suite = root.add_child("testsuite", {});
    set(suite, "name", subject.front());
    for (const auto& [key, value] : environment_of(run, subject.front())) {
      ptree& property = suite.add_child("properties.property", {});
      set(property, "name", key);
      set(property, "value", value);
    }
    Totals totals;
    for (const std::size_t index : indices) {
      add_test(*tests[index], suite);
      totals.add(*tests[index]);
      all.add(*tests[index]);
    }
    totals.write(suite);
  }
  all.write(root);

  std::ostringstream out;
  write_xml(out, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 1));
  return out.str();
}

}  // namespace gdncheck::reports
