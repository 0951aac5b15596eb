#include "reports/terminal.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "reports/backends.hpp"

namespace gdncheck::reports {
namespace {

constexpr std::size_t kLogLines = 12;

std::string detail(std::string_view label, std::string_view text) {
  return text.empty() ? "" : fmt::format("    {:<14} {}\n", label, printable(text));
}

std::string last_lines(std::string_view label, const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  std::string out;
  for (std::size_t i = lines.size() - std::min(lines.size(), kLogLines); i < lines.size(); ++i) {
    out += detail(out.empty() ? label : "", lines[i]);
  }
  return out;
}

/// The share of its limit that the worst measured check used.
std::string headroom(const CaseResult& result) {
  double worst = -1;
  for (const CheckResult& check : result.checks) {
    for (const TensorScore& tensor : check.tensors) worst = std::max(worst, tensor.score);
  }
  return worst < 0 || result.status != Status::pass ? "" : fmt::format(", {:.0f}% of limit", 100 * worst);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      out += fmt::format("\\x{:02x}", byte);
    } else {
      out += c;
    }
  }
  return out;
}

std::string terminal_finding(const Finding& finding) {
  return detail(finding.severity == "warning" ? "warning" : "cause",
                fmt::format("{} ({}): {}", finding.fault, finding.confidence, finding.explanation)) +
         detail("  where", finding.where ? describe(*finding.where) : "") +
         detail("  evidence", finding.evidence) + detail("  fix", finding.fix);
}

std::string terminal_case(const CaseResult& result, std::size_t index, std::size_t total) {
  std::string out =
      fmt::format("[{:>{}}/{}] {:<7} {} ({:.1f} s{})\n", index + 1, std::to_string(total).size(), total,
                  name(result.status), printable(result.name), result.seconds, headroom(result));
  out += last_lines("reason", result.message);
  for (const CheckResult& check : result.checks) {
    if (check.status == Status::fail) {
      out += detail(check.name, "FAILED: " + check.summary);
    } else if (check.headline) {
      out += detail(check.name, check.summary);
    }
  }
  for (const Finding& finding : result.findings) out += terminal_finding(finding);
  if (!is_acceptable(result.status) && result.status != Status::fail) out += last_lines("log", result.log);
  return out;
}

std::string terminal_summary(const RunResult& run) {
  std::map<Status, int> cases;
  std::map<std::string, int> paths;
  std::map<std::string, int> skipped_checks;
  double seconds = 0;
  for (const CaseResult& result : run.cases) {
    ++cases[result.status];
    seconds += result.seconds;
    for (const std::string& path : result.paths) ++paths[path];
    for (const CheckResult& check : result.checks) {
      if (check.status == Status::skip) ++skipped_checks[check.name + ": " + check.summary];
    }
  }

  std::string out = "\n";
  const auto list = [&](std::string_view title, const std::map<std::string, int>& counts) {
    if (!counts.empty()) out += fmt::format("{}, by number of cases:\n", title);
    for (const auto& [text, count] : counts) out += fmt::format("  {:>5}  {}\n", count, printable(text));
  };
  out += terminal_backend_matrix(run);
  list("Code paths that ran", paths);
  list("Checks that did not run", skipped_checks);

  std::vector<std::string> counts;
  counts.reserve(cases.size());
  for (const auto& [status, count] : cases) counts.push_back(fmt::format("{} {}", count, name(status)));
  return out + fmt::format("{} {} in {:.1f} s: {}\n", run.cases.size(),
                           run.cases.size() == 1 ? "case" : "cases", seconds, fmt::join(counts, ", "));
}

}  // namespace gdncheck::reports
