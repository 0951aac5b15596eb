#include "reports/tables/groups.hpp"

#include <algorithm>

#include "reports/verdict.hpp"

namespace gdncheck::reports {

void Groups::add(const Labels& labels, std::size_t index) {
  const auto [place, is_new] = m_places.try_emplace(labels, m_groups.size());
  if (is_new) m_groups.emplace_back(labels, Indices{});
  Indices& cases = m_groups[place->second].second;
  if (cases.empty() || cases.back() != index) cases.push_back(index);
}

Indices Groups::find(const Labels& labels) const {
  const auto place = m_places.find(labels);
  return place == m_places.end() ? Indices{} : m_groups[place->second].second;
}

Row labelled(const Labels& labels) {
  Row row;
  for (const std::string& label : labels) row.push_back({label});
  return row;
}

Cell status_cell(const RunResult& run, const Indices& cases) {
  if (cases.empty()) return {};
  Tally tally;
  for (const std::size_t index : cases) tally.add(run.cases[index].status);
  return {tally.text(), tally.worst(), cases};
}

std::string setting(const CaseResult& result, const std::string& key) {
  const auto found = result.settings.find(key);
  return found == result.settings.end() ? "" : found->second;
}

void drop_column(std::size_t column, Table& table) {
  table.columns.erase(table.columns.begin() + column);
  for (Row& row : table.rows) row.erase(row.begin() + column);
}

void drop_blank_columns(Table& table) {
  for (std::size_t column = table.columns.size(); column-- > 0;) {
    if (std::ranges::all_of(table.rows, [&](const Row& row) { return row[column].text.empty(); }))
      drop_column(column, table);
  }
}

}  // namespace gdncheck::reports
