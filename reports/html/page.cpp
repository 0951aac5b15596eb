#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "reports/html/assets.hpp"
#include "reports/json.hpp"
#include "reports/tables/tables.hpp"
#include "reports/text.hpp"
#include "reports/verdict.hpp"
#include "reports/writers.hpp"

// The page is data and a script that draws it. Users' text reaches it only as JSON, and the script only ever
// makes text nodes of it. Each case's details are a line of their own, parsed when the case is opened.
namespace gdncheck::reports {
namespace {

using nlohmann::json;

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{word}: gdncheck conformance report</title>
<style>
{style}</style>
</head>
<body>
<noscript><h1>{word}</h1><p>{tally}</p><p>The rest needs JavaScript. report.md has the same tables.</p></noscript>
<script type="application/json" id="overview">{overview}</script>
<script type="text/plain" id="details">{details}</script>
<script type="module">
{script}</script>
</body>
</html>
)";

/// With no "<", which could end the script element that holds it.
std::string embed(const json& value) {
  std::string out;
  for (const char c : value.dump(-1, ' ', false, json::error_handler_t::replace)) {
    if (c == '<') {
      out += "\\u003c";
    } else {
      out += c;
    }
  }
  return out;
}

/// Three digits are all that the page shows. Null stands for a value that is not finite.
json rounded(double value) {
  if (!(std::abs(value) < std::numeric_limits<float>::max())) return nullptr;
  const double shorter = std::strtod(fmt::format("{:.3g}", value).c_str(), nullptr);
  return value > 1 && shorter <= 1 ? value : shorter;  // a score beyond its limit must stay so
}

/// Tensors' names and regions recur from case to case, so the page holds each once.
class Words {
 public:
  std::size_t number(const std::string& word) {
    const auto [entry, is_new] = m_numbers.try_emplace(word, m_words.size());
    if (is_new) m_words.push_back(word);
    return entry->second;
  }
  [[nodiscard]] const std::vector<std::string>& all() const { return m_words; }

 private:
  std::unordered_map<std::string, std::size_t> m_numbers;
  std::vector<std::string> m_words;
};

json encode_check(const CheckResult& check, Words& words) {
  json tensors = json::array();
  for (const TensorScore& it : check.tensors) {
    tensors.push_back(json::array({words.number(it.name), rounded(it.error), rounded(it.noise),
                                   rounded(it.score), words.number(it.region)}));
  }
  json by_token = json::array();
  for (const double score : check.score_by_token) by_token.push_back(rounded(score));
  return {{"name", check.name},
          {"status", name(check.status)},
          {"summary", check.summary},
          {"tensors", std::move(tensors)},
          {"byToken", std::move(by_token)}};
}

json encode_details(const CaseResult& result, Words& words) {
  json details = {{"file", result.file},     {"message", result.message},      {"settings", result.settings},
                  {"tokens", result.tokens}, {"count", result.sequence_count}, {"paths", result.paths},
                  {"log", result.log},       {"replay", result.replay}};
  for (const char* key : {"sequences", "checks", "findings"}) details[key] = json::array();
  for (const Span& span : result.sequences)
    details["sequences"].push_back(json::array({span.start, span.length}));
  for (const CheckResult& check : result.checks) details["checks"].push_back(encode_check(check, words));
  for (const Finding& finding : result.findings) {
    json& entry = details["findings"].emplace_back(finding);
    entry["where"] = finding.where ? describe(*finding.where) : "";
  }
  return details;
}

json encode_row(const CaseResult& result) {
  json faults = json::array();
  for (const Finding& finding : result.findings) faults.push_back(finding.fault);
  json failed = json::array();
  for (const CheckResult& check : result.checks) {
    if (check.status == Status::fail) failed.push_back(check.name);
  }
  json row = {{"failed", std::move(failed)},        {"name", result.name},
              {"subject", result.subject},          {"status", name(result.status)},
              {"seconds", rounded(result.seconds)}, {"faults", std::move(faults)}};
  if (const std::optional<double> score = worst_score(result)) row["score"] = rounded(*score);
  return row;
}

json encode_table(const Table& table) {
  json rows = json::array();
  for (const Row& row : table.rows) {
    json& cells = rows.emplace_back(json::array());
    for (const Cell& cell : row) {
      cells.push_back(cell.status
                          ? json{{"text", cell.text}, {"status", name(*cell.status)}, {"cases", cell.cases}}
                          : json(cell.text));
    }
  }
  return {{"id", table.id},
          {"title", table.title},
          {"note", table.note},
          {"columns", table.columns},
          {"rows", std::move(rows)}};
}

}  // namespace

std::string write_html(const RunResult& run) {
  const Verdict verdict = verdict_of(run);
  json overview = {{"outcome", name(verdict.outcome)}, {"word", verdict.word}, {"reason", verdict.reason}};
  for (const char* key : {"subjects", "tables", "cases"}) overview[key] = json::array();
  for (const std::string& subject : subjects_of(run)) {
    overview["subjects"].push_back({{"name", subject}, {"environment", environment_of(run, subject)}});
  }
  overview["environment"] = environment_of(run);
  if (!run.parts.empty())
    overview["started"] = std::ranges::min_element(run.parts, {}, &Part::started)->started;
  for (const Table& table : tables_of(run)) overview["tables"].push_back(encode_table(table));
  Words words;
  std::string details;
  for (const CaseResult& result : run.cases) {
    overview["cases"].push_back(encode_row(result));
    details += embed(encode_details(result, words)) + '\n';
  }
  overview["words"] = words.all();
  return fmt::format(fmt::runtime(kPage), fmt::arg("word", verdict.word),
                     fmt::arg("tally", Tally(run.cases).text()), fmt::arg("style", assets::kStyle),
                     fmt::arg("overview", embed(overview)), fmt::arg("details", details),
                     fmt::arg("script", assets::kScript));
}

}  // namespace gdncheck::reports
