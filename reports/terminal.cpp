#include "reports/terminal.hpp"

#include <fmt/color.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "reports/tables/tables.hpp"
#include "reports/verdict.hpp"

namespace gdncheck::reports {
namespace {

constexpr std::size_t kLogLines = 12;
constexpr std::size_t kTableRows = 40;
constexpr std::size_t kWidestPadding = 48;

std::string paint(std::string text, std::optional<Status> status, bool colour) {
  if (!colour || !status) return text;
  using enum fmt::terminal_color;
  return fmt::format(fmt::fg(*status == Status::pass  ? green
                             : is_acceptable(*status) ? yellow
                                                      : red),
                     "{}", text);
}

std::string detail(std::string_view label, std::string_view text, std::optional<Status> status = {},
                   bool colour = false) {
  if (text.empty()) return "";
  return fmt::format("    {} {}\n", paint(fmt::format("{:<14}", printable(label)), status, colour),
                     printable(text));
}

/// No line starts with the text itself, which a CI service could take for one of its commands.
std::string last_lines(std::string_view label, const std::string& text) {
  const std::vector<std::string> lines = lines_of(text);
  std::string out;
  for (std::size_t i = lines.size() - std::min(lines.size(), kLogLines); i < lines.size(); ++i) {
    out += detail(out.empty() ? label : "|", lines[i]);
  }
  return out;
}

std::string draw(const Table& table, bool colour) {
  if (table.rows.empty() && !table.is_shown_empty) return "";
  std::vector<Row> rows(table.rows.empty() ? 0 : 1);
  for (Row& header : rows) {
    for (const std::string& column : table.columns) header.push_back({column});
  }
  rows.insert(rows.end(), table.rows.begin(), table.rows.begin() + std::min(table.rows.size(), kTableRows));
  std::vector<std::size_t> widths(table.columns.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::clamp(printable(row[i].text).size(), widths[i], kWidestPadding);
    }
  }
  std::string out =
      fmt::format("\n{}{}\n", table.title, table.is_shown_empty ? ". " + printable(table.note) : "");
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      out += "  " + paint(fmt::format("{:<{}}", printable(row[i].text), widths[i]), row[i].status, colour);
    }
    out.erase(out.find_last_not_of(' ') + 1) += '\n';
  }
  if (table.rows.size() > kTableRows) out += fmt::format("  and {} more\n", table.rows.size() - kTableRows);
  return out;
}

/// Each failure again, since its details have scrolled away by the end of a long run.
Table failures(const RunResult& run) {
  Table table{.title = "Failures", .columns = {"Status", "Subject", "Case", "Cause"}};
  for (const CaseResult& result : run.cases) {
    if (is_acceptable(result.status)) continue;
    std::vector<std::string> faults;
    for (const Finding& finding : result.findings) {
      if (finding.severity != "warning") faults.push_back(finding.fault);
    }
    table.rows.push_back({{std::string(name(result.status)), result.status},
                          {result.subject},
                          {result.name},
                          {faults.empty() ? "not named" : fmt::format("{}", fmt::join(faults, ", "))}});
  }
  return table;
}

std::string heading(const CaseResult& result, bool colour) {
  const std::optional<double> score = worst_score(result);
  return fmt::format("{} {} ({}{})", paint(fmt::format("{:<7}", name(result.status)), result.status, colour),
                     printable(result.name), duration_text(result.seconds),
                     score && result.status == Status::pass ? ", " + share_of_limit(*score) : "");
}

}  // namespace

bool wants_colour() {
  const auto variable = [](const char* key) {
    return std::string_view(std::getenv(key) ? std::getenv(key) : "");
  };
  return isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
}

std::string terminal_finding(const Finding& finding, bool colour) {
  const bool is_warning = finding.severity == "warning";
  return detail(is_warning ? "warning" : "cause",
                fmt::format("{} ({}): {}", finding.fault, finding.confidence, finding.explanation),
                is_warning ? Status::skip : Status::fail, colour) +
         detail("  where", finding.where ? describe(*finding.where) : "") +
         detail("  evidence", finding.evidence) + detail("  fix", finding.fix);
}

std::string terminal_details(const CaseResult& result, bool colour) {
  std::string out = last_lines("reason", result.message);
  for (const CheckResult& check : result.checks) {
    if (check.status == Status::fail) {
      out += detail(check.name, "FAILED: " + check.summary, Status::fail, colour);
    } else if (check.headline) {
      out += detail(check.name, check.summary);
    }
  }
  for (const Finding& finding : result.findings) out += terminal_finding(finding, colour);
  if (is_acceptable(result.status)) return out;
  if (result.status != Status::fail) out += last_lines("log", result.log);
  return out + detail("replay", result.replay);
}

std::string terminal_case(const CaseResult& result, std::size_t index, std::size_t total, bool colour) {
  return fmt::format("[{:>{}}/{}] {}\n{}", index + 1, std::to_string(total).size(), total,
                     heading(result, colour), terminal_details(result, colour));
}

std::string terminal_summary(const RunResult& run, bool colour) {
  std::string out;
  for (const auto make :
       {attention_matrix, code_paths, not_covered, baseline_changes, environment_changes, failures}) {
    out += draw(without_sole_subject(make(run), run), colour);
  }
  double seconds = 0;
  for (const Part& part : run.parts) seconds += part.seconds;
  const Verdict verdict = verdict_of(run);
  return out + fmt::format("\n{} in {}: {}\n{}: {}\n", counted(std::ssize(run.cases), "case"),
                           duration_text(seconds), Tally(run.cases).text(),
                           paint(verdict.word, verdict.outcome == Outcome::pass ? Status::pass : Status::fail,
                                 colour),
                           printable(verdict.reason));
}

std::string terminal_report(const RunResult& run, bool colour) {
  std::string out;
  for (const CaseResult& result : run.cases) {
    if (is_acceptable(result.status)) continue;
    out += fmt::format("{} on {}\n{}", heading(result, colour), printable(result.subject),
                       terminal_details(result, colour));
  }
  return out + draw(scenario_matrix(run), colour) + terminal_summary(run, colour);
}

}  // namespace gdncheck::reports
