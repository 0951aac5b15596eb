#include "harness/worker/export.hpp"

#include <nlohmann/json.hpp>

#include "harness/checks/companions.hpp"
#include "harness/common/files.hpp"
#include "harness/scenario/parse.hpp"
#include "harness/scenario/write.hpp"
#include "harness/subjects/exchange.hpp"
#include "references/checkpoint/checkpoint.hpp"
#include "references/checkpoint/safetensors.hpp"

namespace gdncheck {
namespace {

void write_trial(const Trial& trial, const std::filesystem::path& case_folder) {
  const std::filesystem::path folder = case_folder / trial.name;
  Json call = describe_call(trial.test);
  if (trial.test.has_layers()) call["checkpoint"] = trial.name.empty() ? "checkpoint" : "../checkpoint";
  write_file(folder / "call.json", call.dump(2) + '\n');
  write_inputs(folder / "inputs.safetensors", trial);
}

}  // namespace

void write_export(const Case& test, Truth& truth, const std::filesystem::path& folder) {
  write_trial({.test = test, .inputs = as_told(test, truth.inputs())}, folder);
  for (std::size_t i = 0; i < kCompanionNames.size(); ++i) {
    const auto companion = static_cast<Companion>(i);
    if (applies(companion, test))
      write_trial(companion_trial(companion, companion_case(companion, test), truth), folder);
  }
  references::write_safetensors(folder / "expected.safetensors",
                                flatten(truth.baseline(View::end_to_end).exact()));

  Json scenario = standalone_scenario(test);
  if (test.has_layers())
    references::write_checkpoint(folder / "checkpoint", test.model, truth.inputs().weights);
  if (!test.checkpoint.empty())
    scenario["model"] = {{"checkpoint", "checkpoint"}};           // so that the folder can move
  write_file(folder / "scenario.json", scenario_text(scenario));  // last: a folder that has it is whole
}

}  // namespace gdncheck
