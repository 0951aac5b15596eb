#pragma once

#include "harness/triage/diagnosis.hpp"

// Each rule adds findings, missing facts and variants. diagnosis.cpp lists them in order.
namespace gdncheck::triage {

void diagnose_batches(Diagnosis& diagnosis);
void diagnose_launch(Diagnosis& diagnosis);
void diagnose_positions(Diagnosis& diagnosis);
void diagnose_gates(Diagnosis& diagnosis);
void diagnose_leaks(Diagnosis& diagnosis);
void diagnose_shards(Diagnosis& diagnosis);
void diagnose_attention(Diagnosis& diagnosis);
void diagnose_versions(Diagnosis& diagnosis);
void diagnose_signatures(Diagnosis& diagnosis);

/// The first fact under any of the keys a|b; null if there is none.
const Fact* any_of(const Facts& facts, std::string_view keys);

/// Whether an error that has been found already can cause one of these symptoms, a|b.
bool is_explained(const Diagnosis& diagnosis, std::string_view symptoms);
bool has_finding(const Diagnosis& diagnosis, std::string_view fault);

/// `at` gives the rank and the line.
void add_finding(Diagnosis& diagnosis, reports::Finding finding, const Fact& at);
void ask(Diagnosis& diagnosis, std::string fact, std::string how);
/// Asks for a library's version, unless the report gives it.
void ask_version(Diagnosis& diagnosis, const std::string& library);

bool uses_neat_packing(const Facts& facts);
/// "bf16" unless the report says otherwise.
std::string reported_dtype(const Facts& facts);

/// A scenario at level delta_rule, with the tiny model's heads where these are unknown.
Json kernel_scenario(const Facts& facts, const Heads& heads, Json batch);
/// The "batch" that these offsets stand for.
Json batch_of(const Offsets& offsets, std::int64_t tokens);
void add_variant(Diagnosis& diagnosis, std::string label, const Json& scenario,
                 std::optional<bool> has_failed);

}  // namespace gdncheck::triage
