#include <fmt/format.h>

#include <algorithm>

#include "reports/tables/groups.hpp"
#include "reports/text.hpp"

// Cases that differ only in their attention backend, side by side.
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

Cell backend_cell(const RunResult& run, const Indices& cases) {
  Cell cell = status_cell(run, cases);
  if (cases.size() != 1) return cell;
  const CaseResult& result = run.cases[cases.front()];
  const std::optional<double> score = worst_score(result);
  const std::string detail =
      result.status == Status::pass && score ? share_of_limit(*score) : first_bad_tensor(result);
  cell.text = result.status == Status::skip ? "unsupported" : std::string(name(result.status));
  if (!detail.empty()) cell.text += ": " + detail;
  return cell;
}

/// For cases of which one failed, a backend that passed. The unfused one is the last resort.
std::string working_backend(const RunResult& run, const Indices& cases) {
  std::string working = "none works";
  bool has_failure = false;
  for (const std::size_t index : cases) {
    const CaseResult& result = run.cases[index];
    has_failure |= result.status != Status::pass && result.status != Status::skip;
    if (result.status == Status::pass && (working == "none works" || working == "math")) {
      working = setting(result, "attention");
    }
  }
  return has_failure ? working : "";
}

std::string name_without(const std::string& backend, std::string name) {
  const std::string axis = ",attention=" + backend;
  const std::size_t at = (name + ",").find(axis + ",");
  return at == std::string::npos ? name : name.erase(at, axis.size());
}

}  // namespace

Table attention_matrix(const RunResult& run) {
  Table table{
      "attention",
      "Attention backends",
      "The cases that name a backend. A pass shows its largest error, and a failure its first bad tensor.",
      {"Subject", "Case"}};
  Groups rows;
  Groups cells;
  Labels backends;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    const CaseResult& result = run.cases[i];
    const std::string backend = setting(result, "attention");
    if (backend.empty() || backend == "default") continue;
    rows.add({result.subject, name_without(backend, result.name)}, i);
    cells.add({result.subject, name_without(backend, result.name), backend}, i);
    if (std::ranges::count(backends, backend) == 0) backends.push_back(backend);
  }
  table.columns.insert(table.columns.end(), backends.begin(), backends.end());
  table.columns.emplace_back("Use instead");
  for (const auto& [labels, cases] : rows) {
    Row& row = table.rows.emplace_back(labelled(labels));
    for (const std::string& backend : backends)
      row.push_back(backend_cell(run, cells.find({labels[0], labels[1], backend})));
    row.push_back({working_backend(run, cases)});
  }
  drop_blank_columns(table);
  return table;
}

}  // namespace gdncheck::reports
