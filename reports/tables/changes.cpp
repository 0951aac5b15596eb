#include <fmt/ranges.h>

#include "reports/tables/groups.hpp"
#include "reports/text.hpp"

// The run against its baseline.
namespace gdncheck::reports {

Table baseline_changes(const RunResult& run) {
  if (!run.baseline) return {};
  Table table{"changes", "Changes from the baseline", "", {"Change", "Subject", "Case", "Detail"}, {}, true};
  Groups cases;
  for (std::size_t i = 0; i < run.cases.size(); ++i) cases.add({run.cases[i].subject, run.cases[i].name}, i);
  Groups kinds;
  for (const Change& change : run.baseline->changes) {
    kinds.add({change.kind}, table.rows.size());
    Cell kind = status_cell(run, cases.find({change.subject, change.name}));
    kind.text = change.kind;
    if (change.loses_coverage) kind.status = Status::fail;
    table.rows.push_back({kind, {change.subject}, {change.name}, {change.detail}});
  }
  Labels counts;
  for (const auto& [kind, rows] : kinds) counts.push_back(fmt::format("{} {}", rows.size(), kind.front()));
  if (counts.empty()) counts.emplace_back("no change");
  table.note =
      fmt::format("{} compared: {}.{}", counted(run.baseline->compared, "case"), fmt::join(counts, ", "),
                  run.baseline->environment.empty() ? " The environment is the same." : "");
  return table;
}

Table environment_changes(const RunResult& run) {
  Table table{
      "environment-changes", "Changes in the environment", "", {"Subject", "Setting", "Baseline", "Now"}};
  if (!run.baseline) return table;
  for (const EnvironmentChange& change : run.baseline->environment) {
    table.rows.push_back(labelled({change.subject, change.key, change.before, change.now}));
  }
  return table;
}

}  // namespace gdncheck::reports
