#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "reports/result.hpp"

// results.json. Readers give absent keys their defaults and ignore unknown ones, so fields can be added
// within a format.
namespace gdncheck::reports {

void to_json(nlohmann::json& json, const Finding& finding);
void from_json(const nlohmann::json& json, Finding& finding);
void to_json(nlohmann::json& json, const CaseResult& result);
void from_json(const nlohmann::json& json, CaseResult& result);
void to_json(nlohmann::json& json, const RunResult& run);
void from_json(const nlohmann::json& json, RunResult& run);

std::string write_json(const RunResult& run);

}  // namespace gdncheck::reports
