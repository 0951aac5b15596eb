#pragma once

#include "reports/tables/tables.hpp"

namespace gdncheck::reports {

using Labels = std::vector<std::string>;
using Indices = std::vector<std::size_t>;

/// Cases sorted under labels, in the order in which the labels first appear.
class Groups {
 public:
  void add(const Labels& labels, std::size_t index);
  /// Empty if there is no such group.
  [[nodiscard]] Indices find(const Labels& labels) const;

  [[nodiscard]] auto begin() const { return m_groups.begin(); }
  [[nodiscard]] auto end() const { return m_groups.end(); }

 private:
  std::map<Labels, std::size_t> m_places;
  std::vector<std::pair<Labels, Indices>> m_groups;
};

/// A row that starts with these labels.
Row labelled(const Labels& labels);

/// "5 pass, 1 fail", coloured by the worst. Blank if there is no case.
Cell status_cell(const RunResult& run, const Indices& cases);

/// Empty if the case has no such setting.
std::string setting(const CaseResult& result, const std::string& key);

void drop_column(std::size_t column, Table& table);
void drop_blank_columns(Table& table);

}  // namespace gdncheck::reports
