// Causes of failures in decoding, the optimizer step and the export, when the full pass is right.
#include "harness/checks/lifecycle.hpp"

#include <fmt/format.h>

#include "harness/diagnosis/diagnose.hpp"
#include "harness/faults/catalogue.hpp"
#include "harness/faults/wrappers.hpp"

namespace gdncheck {
namespace {

using Findings = std::vector<reports::Finding>;

Findings blame_cache(Examination& exam, std::int64_t prefill) {
  const Trial trial = decoding_trial(exam, prefill);
  const NamedTensors sampled = {{"logits", decoded_logits(exam, trial)}};
  Findings findings;
  for (const Injection& suspect : lifecycle_injections()) {
    if (!suspect.applies(exam.test)) continue;
    Job job = Job::reference(exam.test, trial.inputs, {});
    inject(suspect, job);
    const NamedTensors twin = run_level(job).tensors;
    if (exam.baseline().compare(sampled, {.against = &twin}).at(0).fails()) continue;
    findings.push_back(
        name_fault(suspect.fault, true,
                   fmt::format("The reference, decoding with this fault ({}), matches to within rounding.",
                               suspect.variant)));
  }
  for (reports::Finding& finding : findings)
    finding.confidence = findings.size() == 1 ? "confirmed" : "suspected";
  return findings;
}

Findings blame_export(Examination& exam) {
  Findings findings;
  for (const auto& [name, difference] : compare_export(exam).different) {
    std::string_view fault;
    if (difference.change == WeightChange::reordered && exam.test.layout.tp > 1) fault = "shard-order";
    if (difference.change == WeightChange::lost_f32) fault = "lost-f32";
    if (difference.change == WeightChange::shifted) {
      fault = name.ends_with("linear_attn.norm.weight") ? "gated-norm-offset" : "norm-offset";
    }
    if (fault.empty() || std::ranges::count(findings, fault, &reports::Finding::fault) > 0) continue;
    findings.push_back(
        name_fault(fault, true, fmt::format("In the export, {} {}.", name, difference.description)));
  }
  return findings;
}

}  // namespace

Findings blame_lifecycle(Examination& exam, const reports::CheckResult& failed) {
  if (failed.name == "decode")
    return blame_cache(exam, static_cast<std::int64_t>(failed.figures.at("failing_prefill")));
  if (failed.name == "round_trip") return blame_export(exam);
  if (failed.where && failed.where->tensor == "grad_norm")
    return {name_fault("gradient-norm", true, failed.summary + ".")};
  return {};
}

}  // namespace gdncheck
