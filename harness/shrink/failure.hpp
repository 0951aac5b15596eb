#pragma once

#include <set>

#include "reports/result.hpp"

namespace gdncheck {

/// What must stay the same while a case shrinks.
class Failure {
 public:
  explicit Failure(const reports::CaseResult& result);

  [[nodiscard]] bool is_shown_by(const reports::CaseResult& result) const;
  /// Whether it is known by its faults, so that each candidate has to be diagnosed.
  [[nodiscard]] bool is_named() const { return !m_faults.empty(); }

 private:
  reports::Status m_status;
  std::set<std::string> m_faults;
  std::string m_symptom;  // without numbers, which change with the size
};

}  // namespace gdncheck
