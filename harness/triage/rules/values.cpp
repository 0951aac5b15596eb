#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/collators/collators.hpp"
#include "harness/faults/catalogue.hpp"
#include "harness/lint/lint.hpp"
#include "harness/triage/rules/rules.hpp"

// Rules about printed values: positions, gates, and differences by segment.
namespace gdncheck::triage {
namespace {

/// The first sequence has no predecessor, so it shows the noise.
bool is_leak_pattern(const std::vector<double>& errors) {
  return errors.size() > 1 && std::all_of(errors.begin() + 1, errors.end(), [&](double error) {
           return error > 10 * errors.front() && error > 1e-4;
         });
}

void diagnose_position_shape(Diagnosis& diagnosis) {
  const Facts& facts = diagnosis.facts;
  const Fact* mismatch = facts.first("position_mismatch");
  if (mismatch == nullptr || mismatch->numbers.size() % 2 != 0) return;
  const std::int64_t got = mismatch->integers()[mismatch->numbers.size() / 2 - 1];
  const std::int64_t expected = mismatch->integers().back();
  reports::Finding finding =
      name_fault("position-shape", true,
                 fmt::format("position_ids covers {} tokens, but the batch has {}.", got, expected));
  if (got != expected && round_up(got, kNeatMultiple) == expected) {
    finding.evidence +=
        fmt::format(" The tokens were padded from {} to a multiple of {}, and the positions were not.", got,
                    kNeatMultiple);
    finding.fix = fmt::format("Use a cutoff that is a multiple of {}, such as {}.", kNeatMultiple, expected);
    const Json collator = {{"name", "llamafactory-neat"}, {"cutoff_len", got}, {"has_media", true}};
    add_variant(
        diagnosis, fmt::format("cutoff-{}", got),
        kernel_scenario(facts, reported_heads(facts), {{"sequences", {got - 1}}, {"collator", collator}}),
        std::nullopt);
  }
  add_finding(diagnosis, finding, *mismatch);
}

}  // namespace

void diagnose_positions(Diagnosis& diagnosis) {
  diagnose_position_shape(diagnosis);
  const Facts& facts = diagnosis.facts;
  for (const Fact& positions : facts.all("position_ids")) {
    if (positions.text != "bfloat16" && positions.text != "float16") continue;
    add_finding(diagnosis, name_fault("position-precision", true, "position_ids is " + positions.text + "."),
                positions);
    return;
  }
  if (uses_neat_packing(facts) && has_finding(diagnosis, "one-token-run") &&
      reported_dtype(facts) == "bf16") {
    diagnosis.notes.emplace_back(
        "The LLaMA-Factory collator that splits padding like this also makes position_ids bf16, which "
        "silently "
        "rounds positions above 256. Print position_ids.dtype. 0.9.5 fixes both.");
  }
}

void diagnose_gates(Diagnosis& diagnosis) {
  const Facts& facts = diagnosis.facts;
  const Fact* gate = facts.first("g");
  if (gate == nullptr || gate->numbers.size() < 3 || !any_of(facts, "non_finite|wrong_values")) return;
  const auto all = [&](const auto& holds) { return std::ranges::all_of(gate->numbers, holds); };
  const bool is_flashinfer = facts.has("flashinfer_call");
  const bool is_log = all([](double g) { return g <= 0; }) && !all([](double g) { return g == 0; });
  const bool is_linear = all([](double g) { return g > 0 && g <= 1; });
  if (is_flashinfer ? !is_log : !is_linear || !facts.has("gdn_kernel")) return;
  reports::Finding finding = name_fault(
      "gate-space", is_flashinfer,
      is_flashinfer
          ? fmt::format("All {} printed values of g are negative or zero, so it is a log. FlashInfer takes a "
                        "decay in (0, 1], and its log of a negative number is NaN.",
                        gate->numbers.size())
          : fmt::format("All {} printed values of g lie in (0, 1]. FLA takes the decay's log, so these make "
                        "the state grow.",
                        gate->numbers.size()));
  finding.fix = is_flashinfer ? "Pass g.exp()."
                              : "Pass g.log(), or use_gate_in_kernel=True if g is the raw projection.";
  add_finding(diagnosis, finding, *gate);
  if (is_flashinfer) diagnosis.library = "flashinfer";
  diagnosis.notes.emplace_back(
      "The scenario gives each subject g in the space that it declares. To see the fault, run it on your own "
      "call: "
      "--subject python:FILE:FUNCTION.");
}

void diagnose_leaks(Diagnosis& diagnosis) {
  const Facts& facts = diagnosis.facts;
  const Fact* conv = facts.first("conv_errors");
  const Fact* recurrence = facts.first("delta_rule_errors");
  const bool conv_leaks = conv != nullptr && is_leak_pattern(conv->numbers);
  if (!conv_leaks && (recurrence == nullptr || !is_leak_pattern(recurrence->numbers))) return;
  const Fact& shown = conv_leaks ? *conv : *recurrence;
  std::string evidence = fmt::format(
      "After the {}, the sequences differ from their runs alone by {}: the first is right and "
      "each later one is not, which rounding does not do.",
      conv_leaks ? "conv" : "delta rule", fmt::join(shown.numbers, ", "));
  if (conv != nullptr && !conv_leaks) evidence += " The conv's output is right in all of them.";
  add_finding(diagnosis, name_fault(conv_leaks ? "conv-leak" : "state-leak", conv != nullptr, evidence),
              shown);
  if (conv == nullptr) {
    add_finding(diagnosis,
                name_fault("conv-leak", false, "A leak in the conv would be carried on by the recurrence."),
                shown);
    ask(diagnosis, "conv_errors", "Print the same differences straight after the conv.");
  }
  const auto call = std::ranges::find_if(
      diagnosis.calls, [](const Call& it) { return it.offsets.size() > 2 && !it.lacks_middle; });
  if (call == diagnosis.calls.end()) return;
  const std::int64_t tokens = call->tokens.value_or(call->offsets.back());
  Json scenario = kernel_scenario(facts, call->heads, batch_of(call->offsets, tokens));
  if (conv_leaks) scenario["level"] = "conv";
  diagnosis.variants.clear();
  Json dropped = scenario;
  dropped["batch"]["cu_seqlens"] = {0, tokens};
  add_variant(diagnosis, "boundaries-dropped", dropped, std::nullopt);
  add_variant(diagnosis, "boundaries-passed", scenario, true);
  diagnosis.notes.emplace_back(
      "boundaries-dropped shows the leak on any subject. boundaries-passed fails only on a subject that has "
      "it.");
}

}  // namespace gdncheck::triage
