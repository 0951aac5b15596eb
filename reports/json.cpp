#include "reports/json.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace gdncheck::reports {
namespace {

using nlohmann::json;

// Each type lists its fields once, for both directions.
template <class T, class Of>
concept MaybeConst = std::is_same_v<std::remove_const_t<T>, Of>;

void fields(MaybeConst<Location> auto& it, auto&& field) {
  field("tensor", it.tensor);
  field("stage", it.stage);
  field("direction", it.direction);
  field("layer", it.layer);
  field("sequence", it.sequence);
  field("head", it.head);
  field("rank", it.rank);
  field("token", it.token);
}

void fields(MaybeConst<TensorScore> auto& it, auto&& field) {
  field("name", it.name);
  field("error", it.error);
  field("noise", it.noise);
  field("score", it.score);
  field("region", it.region);
}

void fields(MaybeConst<CheckResult> auto& it, auto&& field) {
  field("name", it.name);
  field("status", it.status);
  field("summary", it.summary);
  field("headline", it.headline);
  field("figures", it.figures);
  field("tensors", it.tensors);
  field("score_by_token", it.score_by_token);
  field("where", it.where);
}

void fields(MaybeConst<Finding> auto& it, auto&& field) {
  field("fault", it.fault);
  field("confidence", it.confidence);
  field("severity", it.severity);
  field("explanation", it.explanation);
  field("evidence", it.evidence);
  field("fix", it.fix);
  field("where", it.where);
}

void fields(MaybeConst<Span> auto& it, auto&& field) {
  field("start", it.start);
  field("length", it.length);
}

void fields(MaybeConst<CaseResult> auto& it, auto&& field) {
  field("name", it.name);
  field("file", it.file);
  field("subject", it.subject);
  field("status", it.status);
  field("message", it.message);
  field("settings", it.settings);
  field("tokens", it.tokens);
  field("sequence_count", it.sequence_count);
  field("sequences", it.sequences);
  field("paths", it.paths);
  field("checks", it.checks);
  field("findings", it.findings);
  field("log", it.log);
  field("seconds", it.seconds);
}

void fields(MaybeConst<RunResult> auto& it, auto&& field) {
  field("environment", it.environment);
  field("complete", it.complete);
  field("cases", it.cases);
}

template <class T, template <class...> class Template>
constexpr bool kIs = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIs<Template<Arguments...>, Template> = true;

template <class T>
json encode(const T& value) {
  if constexpr (std::is_same_v<T, Status>) {
    return name(value);
  } else if constexpr (std::is_same_v<T, double>) {
    // JSON has no NaN or infinity, and null could be read as zero error.
    return std::isfinite(value) ? value : std::numeric_limits<float>::max();
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (kIs<T, std::optional>) {
    return value ? encode(*value) : json();
  } else if constexpr (kIs<T, std::vector>) {
    json array = json::array();
    for (const auto& element : value) array.push_back(encode(element));
    return array;
  } else {
    json object = json::object();
    const auto put = [&](const std::string& key, const auto& field) {
      if (json encoded = encode(field); !encoded.is_null()) object[key] = std::move(encoded);
    };
    if constexpr (kIs<T, std::map>) {
      for (const auto& [key, element] : value) put(key, element);
    } else {
      fields(value, put);
    }
    return object;
  }
}

template <class T>
void decode(const json& source, T& value) {
  if constexpr (std::is_same_v<T, Status>) {
    const auto status = status_named(source.get<std::string>());
    if (!status) throw std::invalid_argument(fmt::format("unknown status {}", source.dump()));
    value = *status;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> || kIs<T, std::map>) {
    source.get_to(value);
  } else if constexpr (kIs<T, std::optional>) {
    if (!source.is_null()) decode(source, value.emplace());
  } else if constexpr (kIs<T, std::vector>) {
    for (const json& element : source.get_ref<const json::array_t&>()) decode(element, value.emplace_back());
  } else {
    fields(value, [&](const char* key, auto& field) {
      if (source.contains(key)) decode(source[key], field);
    });
  }
}

}  // namespace

void to_json(json& json, const Finding& finding) { json = encode(finding); }
void from_json(const json& json, Finding& finding) { decode(json, finding); }
void to_json(json& json, const CaseResult& result) { json = encode(result); }
void from_json(const json& json, CaseResult& result) { decode(json, result); }

void to_json(json& json, const RunResult& run) {
  json = encode(run);
  json["format"] = RunResult::kFormat;
}

void from_json(const json& json, RunResult& run) {
  const int format = json.value("format", 0);
  if (format < 1 || format > RunResult::kFormat) {
    throw std::invalid_argument(fmt::format("results are in format {}; this release reads formats 1 to {}",
                                            format, RunResult::kFormat));
  }
  decode(json, run);
}

std::string write_json(const RunResult& run) {
  return json(run).dump(1, ' ', false, json::error_handler_t::replace) + '\n';
}

}  // namespace gdncheck::reports
