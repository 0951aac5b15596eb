#include "reports/tables/tables.hpp"

namespace gdncheck::reports {

std::vector<Table> tables_of(const RunResult& run) {
  std::vector<Table> tables;
  for (const auto make : {scenario_matrix, baseline_changes, environment_changes, causes, argmax_agreement,
                          gradient_finiteness, attention_matrix, not_covered, code_paths, environments}) {
    if (Table table = make(run); !table.rows.empty() || table.is_shown_empty)
      tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace gdncheck::reports
