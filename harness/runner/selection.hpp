#pragma once

#include "harness/scenario/case.hpp"
#include "reports/run.hpp"

namespace gdncheck {

/// Which cases of a suite one run takes.
class Selection {
 public:
  /// `shard` is "I/N", or empty for all. Throws BadInput, also if nothing is left.
  Selection(std::vector<Case> suite, std::vector<std::string> filters, const std::string& shard);
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;

  [[nodiscard]] const std::vector<const Case*>& cases() const { return m_taken; }
  /// Whether the filters ask for a case of this name, and no shard has one.
  [[nodiscard]] bool lacks(const std::string& name) const;
  /// With the fields that describe the selection.
  [[nodiscard]] const reports::Part& part() const { return m_part; }

 private:
  std::vector<std::string> m_filters;
  reports::Part m_part;
  std::vector<Case> m_filtered;
  std::set<std::string> m_names;
  std::vector<const Case*> m_taken;
};

}  // namespace gdncheck
