#include <cstdlib>
#include <nlohmann/json.hpp>

#include "harness/common/errors.hpp"
#include "harness/scenario/load.hpp"
#include "harness/triage/diagnosis.hpp"
#include "harness/triage/read/reader.hpp"

// Any text is a report. Whatever is made of it must be valid JSON, and a scenario that loads.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace gdncheck;
  triage::Facts facts;
  try {
    facts = triage::read_report({reinterpret_cast<const char*>(bytes), size});
  } catch (const BadInput&) {
    return 0;
  }
  const triage::Diagnosis diagnosis = triage::diagnose(std::move(facts));
  if (!Json::accept(triage::write_json(diagnosis))) std::abort();
  if (triage::write_terminal(diagnosis).find('\x1b') != std::string::npos) std::abort();
  const Json scenario = triage::scenario_of(diagnosis);
  if (!scenario.is_null() && expand_scenario(scenario, "scenario.json").size() != diagnosis.variants.size())
    std::abort();
  return 0;
}
