#include "harness/triage/facts.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace gdncheck::triage {

void Facts::add(Fact fact) {
  std::vector<Fact>& same = m_facts[fact.key];
  if (fact.origin != Origin::set) {
    same.push_back(std::move(fact));
    return;
  }
  std::erase_if(same, [&](const Fact& old) {
    return old.origin != Origin::set && (fact.rank.empty() || old.rank == fact.rank);
  });
  same.insert(same.begin(), std::move(fact));
}

const std::vector<Fact>& Facts::all(std::string_view key) const {
  static const std::vector<Fact> kNone;
  const auto found = m_facts.find(key);
  return found == m_facts.end() ? kNone : found->second;
}

const Fact* Facts::first(std::string_view key) const { return all(key).empty() ? nullptr : all(key).data(); }

std::optional<std::int64_t> Facts::integer(std::string_view key) const {
  return has(key) ? std::optional(first(key)->integer()) : std::nullopt;
}

std::int64_t Facts::degree(std::string_view key) const {
  return has(key) ? std::ranges::max_element(all(key), {}, &Fact::integer)->integer() : 1;
}

std::string Facts::text(std::string_view key) const { return has(key) ? first(key)->text : ""; }

std::map<std::string, std::string> Facts::versions() const {
  constexpr std::string_view kPrefix = "version.";
  std::map<std::string, std::string> versions;
  for (const auto& [key, facts] : m_facts) {
    if (key.starts_with(kPrefix)) versions[key.substr(kPrefix.size())] = facts.front().text;
  }
  return versions;
}

std::string place(const Fact& fact) {
  std::string line = fact.origin == Origin::set ? "--set" : fmt::format("line {}", fact.line);
  if (fact.rank.empty()) return line;
  return fmt::format("{}{}, {}", fact.rank.starts_with("pid") ? "" : "rank ", fact.rank, line);
}

}  // namespace gdncheck::triage
