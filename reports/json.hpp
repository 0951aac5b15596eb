#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "reports/run.hpp"

// results.json. Readers give absent keys their defaults and ignore unknown ones, so fields can be added
// within a format.
namespace gdncheck::reports {

void to_json(nlohmann::json& json, const Finding& finding);
void from_json(const nlohmann::json& json, Finding& finding);
void to_json(nlohmann::json& json, const CaseResult& result);
void from_json(const nlohmann::json& json, CaseResult& result);

/// One line for each case, so that a committed baseline gives short diffs.
std::string write_json(const RunResult& run);
/// One line, without its end.
std::string write_json_line(const CaseResult& result);

/// These throw std::invalid_argument, saying what is wrong and where.
RunResult read_json(std::string_view text);
CaseResult read_json_line(std::string_view line);

}  // namespace gdncheck::reports
