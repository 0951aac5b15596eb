#include "reports/backends.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "reports/terminal.hpp"

namespace gdncheck::reports {
namespace {

std::string first_bad_tensor(const CaseResult& result) {
  for (const Finding& finding : result.findings) {
    if (finding.where && !finding.where->tensor.empty()) return finding.where->tensor;
  }
  for (const CheckResult& check : result.checks) {
    if (check.status == Status::fail) return check.where ? check.where->tensor : check.name;
  }
  return "";
}

std::string cell(const CaseResult& result) {
  if (result.status == Status::skip) return "unsupported";
  const std::string tensor = first_bad_tensor(result);
  return fmt::format("{}{}{}", name(result.status), tensor.empty() ? "" : ": ", tensor);
}

/// The index of `value`, which is appended if it is new.
std::size_t place_of(const std::string& value, std::vector<std::string>& list) {
  const auto found = std::ranges::find(list, value);
  if (found != list.end()) return found - list.begin();
  list.push_back(value);
  return list.size() - 1;
}

}  // namespace

std::vector<std::vector<std::string>> backend_matrix(const RunResult& run) {
  std::vector<std::string> backends;
  std::vector<std::string> labels;
  std::map<std::string, std::map<std::size_t, const CaseResult*>> results;
  for (const CaseResult& result : run.cases) {
    const auto backend = result.settings.find("attention");
    if (backend == result.settings.end()) continue;
    const std::string axis = ",attention=" + backend->second;
    const std::size_t at = (result.name + ",").find(axis + ",");
    if (at == std::string::npos) continue;
    std::string label = std::string(result.name).erase(at, axis.size());
    if (result.subject != run.cases.front().subject) label += " on " + result.subject;
    if (!results.contains(label)) labels.push_back(label);
    results[label][place_of(backend->second, backends)] = &result;
  }
  if (backends.size() < 2) return {};

  std::vector<std::vector<std::string>> rows = {{"case"}};
  std::ranges::copy(backends, std::back_inserter(rows.front()));
  rows.front().emplace_back("use instead");
  for (const std::string& label : labels) {
    std::vector<std::string>& row = rows.emplace_back(backends.size() + 2);
    row.front() = label;
    std::string working = "none works";
    bool has_failure = false;
    for (const auto& [column, result] : results.at(label)) {
      row[column + 1] = cell(*result);
      has_failure = has_failure || (result->status != Status::pass && result->status != Status::skip);
      // The unfused backend is the last resort.
      if (result->status == Status::pass && (working == "none works" || working == "math"))
        working = backends[column];
    }
    if (has_failure) row.back() = working;
  }
  return rows;
}

std::string terminal_backend_matrix(const RunResult& run) {
  const std::vector<std::vector<std::string>> rows = backend_matrix(run);
  if (rows.empty()) return "";
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  std::string text = "Attention backends:\n";
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:<{}}", printable(row[i]), widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace gdncheck::reports
