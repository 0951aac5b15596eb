#include "harness/worker/session.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/checks/checks.hpp"
#include "harness/common/errors.hpp"
#include "harness/diagnosis/diagnose.hpp"
#include "harness/scenario/parse.hpp"
#include "harness/subjects/stored.hpp"
#include "harness/weights/comparison.hpp"
#include "harness/worker/capabilities.hpp"
#include "harness/worker/environment.hpp"
#include "harness/worker/export.hpp"
#include "references/checkpoint/checkpoint.hpp"
#include "references/checkpoint/safetensors.hpp"
#include "reports/json.hpp"

namespace gdncheck {
namespace {

using nlohmann::json;
using reports::Status;

Case requested_case(const json& request) {
  return parse_case(Json::parse(request.at("scenario").get<std::string>()),
                    request.at("file").get<std::string>());
}

}  // namespace

Session::Session(const Channel& channel)
    : m_channel(channel),
      m_surroundings{
          .announce =
              [&channel](std::string_view step, bool is_subject) {
                channel.send({{"step", step}, {"is_subject", is_subject}});
              },
          .find_subject = [this](const std::string& name) -> Subject& { return find_subject(name); }} {}

Subject& Session::find_subject(const std::string& name) {
  std::unique_ptr<Subject>& subject = m_subjects[name];
  if (!subject) subject = make_subject(name, m_python);
  return *subject;
}

Subject& Session::requested_subject(const json& request) {
  const json& options = request.at("subject");
  m_python = options.at("python");
  const std::string name = options.at("name");
  if (const std::string folder = options.at("stored"); !folder.empty() && !m_subjects[name]) {
    m_subjects[name] = make_stored_subject(folder, options.at("forward_only"));
  }
  return find_subject(name.empty() ? default_subject() : name);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): one entry of the table of commands
json Session::capabilities(const json& /*request*/) { return probe_capabilities(); }

json Session::describe(const json& request) {
  Subject& subject = requested_subject(request);
  std::map<std::string, std::string> environment = describe_environment(subject.device());
  environment.merge(subject.versions());
  const std::string name = request.at("subject").at("name");
  environment["subject"] = name.empty() ? default_subject() : name;
  return {{"environment", environment}};
}

void Session::examine(Case test, Subject& subject, bool should_diagnose, reports::CaseResult& result) {
  if (test.needs_gpu && !subject.device().is_cuda()) throw Unsupported("the scenario needs a GPU");
  const Support support = subject.support(test);
  if (!support.refusal.empty()) throw Unsupported(support.refusal);
  test.backward = test.backward && support.backward;
  m_surroundings.announce("inputs", false);
  Truth& truth = m_truths.find(test, subject.device());
  if (test.expect.raises) {
    m_surroundings.announce("subject", true);
    subject.run({.test = test, .inputs = as_told(test, truth.inputs())});
    result.status = Status::pass;
    return;
  }

  Examination exam(test, subject, truth, m_surroundings);
  run_checks(exam, result.checks);
  result.paths.assign(exam.outputs.paths.begin(), exam.outputs.paths.end());
  const bool has_failed = std::ranges::count(result.checks, Status::fail, &reports::CheckResult::status) > 0;
  result.status = has_failed ? Status::fail : Status::pass;
  if (!has_failed || !should_diagnose) return;
  m_channel.send({{"verdict", result}});  // it stands, whatever happens to the diagnosis
  result.findings = diagnose(exam, result.checks, m_suspects[&subject]);
}

json Session::run(const json& request) {
  const Case test = requested_case(request);
  reports::CaseResult result;
  json reply;
  const auto stop = [&](Status status, const std::string& message) {
    const bool has_verdict = result.status == Status::fail;
    result.message = has_verdict ? "the diagnosis stopped: " + message : message;
    if (!has_verdict) result.status = status;
  };
  Subject& subject = requested_subject(request);
  try {
    examine(test, subject, request.at("diagnose"), result);
  } catch (const BadInput&) {
    throw;
  } catch (const Unsupported& reason) {
    stop(Status::skip, reason.what());
  } catch (const SubjectRaised& error) {
    stop(Status::crash, error.what());
    reply = {{"raised", true}, {"restart", subject.shares_gpu_context()}};
  } catch (const SubjectDied& error) {
    stop(Status::crash, error.what());
  } catch (const c10::Error& error) {
    stop(Status::error, error.what_without_backtrace());
    reply["restart"] = true;
  } catch (const std::exception& error) {
    stop(Status::error, error.what());
    reply["restart"] = true;
  }
  reply["result"] = result;
  return reply;
}

json Session::export_case(const json& request) {
  const Case test = requested_case(request);
  write_export(test, m_truths.find(test, best_device()), request.at("folder").get<std::string>());
  return json::object();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): one entry of the table of commands
json Session::list_faults(const json& /*request*/) { return {{"faults", injectable_fault_ids()}}; }

json Session::compare(const json& request) {
  const auto read = [&](const char* key) {
    const std::filesystem::path path = request.at(key).get<std::string>();
    try {
      return std::filesystem::is_directory(path) ? references::read_tensors(path)
                                                 : references::read_safetensors(path);
    } catch (const std::invalid_argument& error) {
      throw BadInput(error.what());
    }
  };
  const NamedTensors source = read("source");
  if (source.empty()) throw BadInput("the source holds no tensors, so there is nothing to compare");
  const WeightComparison weights = compare_weights(source, read("copy"), request.at("ulps"));
  return {{"passed", weights.passed()}, {"summary", weights.summary()}, {"details", weights.details()}};
}

}  // namespace gdncheck
