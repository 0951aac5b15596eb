#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/lint/lint.hpp"
#include "harness/triage/diagnosis.hpp"
#include "harness/triage/signatures.hpp"
#include "reports/json.hpp"
#include "reports/terminal.hpp"

namespace gdncheck::triage {
namespace {

using nlohmann::json;

constexpr std::size_t kShownOfAKey = 4;

constexpr auto kOutcomes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"reproduced", "Reproduced"},
    {"trigger-confirmed", "Trigger confirmed from the numbers"},
    {"suspected", "Suspected"},
    {"not-enough-evidence", "Not enough evidence"},
    {"unrelated", "Not a GDN or packing problem"},
});
constexpr std::array<std::string_view, 3> kOrigins = {"stated", "inferred", "set"};

json value_of(const Fact& fact) {
  if (fact.numbers.empty()) return fact.text;
  json list = json::array();
  for (std::size_t i = 0; i <= fact.numbers.size(); ++i) {
    if (fact.gap == i) list.push_back("...");
    if (i == fact.numbers.size()) break;
    const double number = fact.numbers[i];
    const bool is_integer = std::abs(number) < 1e15 && number == std::floor(number);
    list.push_back(is_integer ? json(static_cast<std::int64_t>(number)) : json(number));
  }
  return fact.is_list ? list : list.front();
}

std::string dump(const json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

std::string fact_lines(const Facts& facts) {
  std::string out;
  for (const auto& [key, same] : facts.by_key()) {
    const Signature* signature = find_signature(key);
    if (signature != nullptr && signature->role == Role::context) continue;
    for (std::size_t i = same.size() - std::min(same.size(), kShownOfAKey); i < same.size(); ++i) {
      std::string value = same[i].numbers.empty() ? same[i].text : dump(value_of(same[i]));
      if (same[i].is_list && value.size() > 60) value = value.substr(0, 56) + " ...";
      out += reports::printable(fmt::format("  {:<22} {}  ({}{})", key, value,
                                            same[i].origin == Origin::inferred ? "inferred, " : "",
                                            place(same[i]))) +
             "\n";
    }
  }
  return out.empty() ? "  none\n" : out;
}

}  // namespace

std::string summary(const Diagnosis& diagnosis) {
  const auto list = [&](std::string_view confidence, bool is_error) {
    std::set<std::string> faults;
    for (const reports::Finding& finding : diagnosis.findings) {
      if (finding.confidence == confidence && lint::is_error(finding) == is_error)
        faults.insert(finding.fault);
    }
    return fmt::format("{}", fmt::join(faults, ", "));
  };
  std::string text(kOutcomes.at(static_cast<std::size_t>(diagnosis.outcome)).second);
  const std::string suspected = list("suspected", true);
  const std::string confirmed = list("confirmed", true);
  if (!suspected.empty() || !confirmed.empty()) text += ": " + (suspected.empty() ? confirmed : suspected);
  if (!suspected.empty() && !confirmed.empty()) text += ". Confirmed: " + confirmed;
  if (const std::string hazards = list("confirmed", false); !hazards.empty()) text += ". Hazards: " + hazards;
  return text + ".";
}

std::string write_json(const Diagnosis& diagnosis) {
  json out = {{"format", 1},
              {"outcome", kOutcomes.at(static_cast<std::size_t>(diagnosis.outcome)).first},
              {"summary", summary(diagnosis)},
              {"findings", diagnosis.findings},
              {"notes", diagnosis.notes},
              {"facts", json::array()},
              {"missing", json::array()}};
  for (const auto& [key, same] : diagnosis.facts.by_key()) {
    for (const Fact& fact : same) {
      json entry = {{"key", key},
                    {"value", value_of(fact)},
                    {"status", kOrigins.at(static_cast<std::size_t>(fact.origin))},
                    {"source", fact.source}};
      if (!fact.rank.empty()) entry["rank"] = fact.rank;
      if (fact.line > 0) entry["line"] = fact.line;
      out["facts"].push_back(std::move(entry));
    }
  }
  for (const Missing& missing : diagnosis.missing)
    out["missing"].push_back({{"fact", missing.fact}, {"how", missing.how}});
  return dump(out, 2) + "\n";
}

std::string write_terminal(const Diagnosis& diagnosis) {
  std::string out = "Facts\n" + fact_lines(diagnosis.facts);
  if (!diagnosis.findings.empty()) out += "\nFindings\n";
  for (const reports::Finding& finding : diagnosis.findings) out += reports::terminal_finding(finding);
  if (!diagnosis.notes.empty()) out += "\nNotes\n";
  for (const std::string& note : diagnosis.notes) out += "  " + reports::printable(note) + "\n";
  if (!diagnosis.missing.empty()) out += "\nMissing\n";
  for (const Missing& missing : diagnosis.missing) {
    out += "  " + reports::printable(fmt::format("{}: {}", missing.fact, missing.how)) + "\n";
  }
  return out;
}

}  // namespace gdncheck::triage
