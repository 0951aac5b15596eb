#pragma once

#include "harness/triage/facts.hpp"
#include "harness/triage/read/records.hpp"
#include "harness/triage/read/values.hpp"
#include "harness/triage/read/vocabulary.hpp"

namespace gdncheck::triage {

/// Finds a known name followed by its value, in any of the ways that code, YAML, JSON, flags, tables and
/// prose join the two. It remembers symbols and a table's heading from one record to the next.
class AssignmentReader {
 public:
  /// Appends to `found`.
  void read(const Record& record, std::vector<Fact>& found);

 private:
  bool read_table_row(const Record& record, std::vector<Fact>& found);
  bool read_tuple(std::string_view& text, const Record& record, std::vector<Fact>& found);
  void remember(std::string_view name, double value);

  Symbols m_symbols;
  std::vector<const Term*> m_columns;
};

/// A fact that says where in `record` it was read. `words` lies in the record's text.
Fact fact_at(const Record& record, std::string_view words, std::string key);

}  // namespace gdncheck::triage
