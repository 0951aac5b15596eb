#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gdncheck::triage {

enum class Origin : std::uint8_t { stated, inferred, set };

/// One thing that a report says. A signature's fact has the text that matched.
struct Fact {
  std::string key;
  std::string text;  // for a word or a version
  std::vector<double> numbers;
  std::optional<std::size_t> gap;  // numbers are left out before this one
  bool is_list = false;

  Origin origin = Origin::stated;
  std::string rank;         // as the log names it; empty: none
  std::int64_t line = 0;    // 0: not from the report
  std::int64_t record = 0;  // the statement that it is part of
  std::string source;       // the words that it was read from, or how it was inferred

  [[nodiscard]] std::int64_t integer() const { return static_cast<std::int64_t>(numbers.at(0)); }
  [[nodiscard]] std::vector<std::int64_t> integers() const { return {numbers.begin(), numbers.end()}; }
};

/// A report's facts by key, each key's in the report's order. Pointers to them last until that key is added
/// to.
class Facts {
 public:
  /// What the user sets takes the place of what the report says under that key, on that rank or on all.
  void add(Fact fact);

  [[nodiscard]] const std::vector<Fact>& all(std::string_view key) const;
  /// Null if there is none.
  [[nodiscard]] const Fact* first(std::string_view key) const;
  [[nodiscard]] bool has(std::string_view key) const { return first(key) != nullptr; }
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key) const;
  /// A report that tries several degrees of parallelism is about the highest.
  [[nodiscard]] std::int64_t degree(std::string_view key) const;
  /// Empty if there is none.
  [[nodiscard]] std::string text(std::string_view key) const;
  /// The libraries' versions, from the keys "version.NAME".
  [[nodiscard]] std::map<std::string, std::string> versions() const;

  [[nodiscard]] const auto& by_key() const { return m_facts; }

  std::int64_t skipped = 0;  // in the middle of a long log

 private:
  std::map<std::string, std::vector<Fact>, std::less<>> m_facts;
};

/// Such as "rank 1, line 80".
std::string place(const Fact& fact);

}  // namespace gdncheck::triage
