#pragma once

#include <nlohmann/json_fwd.hpp>

#include "harness/checks/examination.hpp"
#include "harness/diagnosis/twins.hpp"
#include "harness/process/channel.hpp"
#include "reports/result.hpp"

namespace gdncheck {

/// What a worker keeps from one request to the next. runner/worker_client.hpp is the other end.
class Session {
 public:
  explicit Session(const Channel& channel);

  /// Each takes a request and gives its reply. They throw BadInput.
  nlohmann::json capabilities(const nlohmann::json& request);
  nlohmann::json describe(const nlohmann::json& request);
  nlohmann::json run(const nlohmann::json& request);
  nlohmann::json export_case(const nlohmann::json& request);
  nlohmann::json list_faults(const nlohmann::json& request);
  nlohmann::json compare(const nlohmann::json& request);

 private:
  Subject& find_subject(const std::string& name);
  Subject& requested_subject(const nlohmann::json& request);
  void examine(Case test, Subject& subject, bool should_diagnose, reports::CaseResult& result);

  const Channel& m_channel;
  Surroundings m_surroundings;
  std::string m_python;
  std::map<std::string, std::unique_ptr<Subject>> m_subjects;
  std::map<const Subject*, FaultSet> m_suspects;
  TruthCache m_truths;
};

}  // namespace gdncheck
