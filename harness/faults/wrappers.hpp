#pragma once

#include "harness/faults/injection.hpp"

// What the families of injections are built from.
namespace gdncheck {

using references::AttentionArgs;
using references::ConvArgs;
using references::DeltaRuleArgs;
using references::DeltaRuleResult;
using DeltaRule = std::function<DeltaRuleResult(const DeltaRuleArgs&)>;
using Change = std::function<void(Job&)>;

std::vector<Injection> boundary_injections();
std::vector<Injection> state_injections();
std::vector<Injection> gate_injections();
std::vector<Injection> attention_injections();
std::vector<Injection> convention_injections();
std::vector<Injection> parallel_injections();
std::vector<Injection> numeric_injections();
std::vector<Injection> lifecycle_injections();

inline constexpr std::int64_t kChunk = 64;

/// Replaces the delta rule by something that may call the right one.
Change around_delta_rule(std::function<DeltaRuleResult(DeltaRuleArgs, const DeltaRule&)> wrapper);

/// Each changes an op's arguments on their way in.
Change before_delta_rule(std::function<void(DeltaRuleArgs&)> change);
Change before_conv(std::function<void(ConvArgs&)> change);
Change before_attention(std::function<void(AttentionArgs&)> change);

/// Changes what each rank loads as the parameters whose Megatron names end in `suffix`.
Change misplace(std::string suffix,
                std::function<void(references::Placement&, references::Coordinate, const Case&)> change);

/// Does outside the op what it would do inside: afterwards g is the log decay, and beta the write strength.
void unfuse_gates(DeltaRuleArgs& args);

/// Takes the l2norm out of the op, dividing by `divisor(x)`, [tokens, heads, 1], instead.
void unfuse_l2norm(DeltaRuleArgs& args, const std::function<at::Tensor(const at::Tensor&)>& divisor);
at::Tensor l2norm_divisor(const at::Tensor& x, double epsilon = 1e-6);

/// In at least fp32.
at::Tensor widened(const at::Tensor& x);

/// `x`, with its gradient changed on the way back.
at::Tensor with_gradient(const at::Tensor& x, const std::function<at::Tensor(const at::Tensor&)>& change);

/// Each row's distance from the start of its sequence, shaped to broadcast over `like`.
at::Tensor token_numbers(const Offsets& offsets, const at::Tensor& like);

/// `offsets` with these further boundaries.
Offsets cut_at(Offsets offsets, const std::vector<std::int64_t>& rows);

/// `args` for these rows alone.
DeltaRuleArgs select_rows(DeltaRuleArgs args, const std::vector<std::int64_t>& rows, Offsets offsets);

// Conditions.
bool has_delta_rule(const Case& test);
bool has_stateless_delta_rule(const Case& test);
bool has_gdn_mixer(const Case& test);
bool has_attention_layer(const Case& test);
bool has_neighbours(const Case& test);
bool has_l2norm(const Case& test);
bool has_grouped_heads(const Case& test);
std::int64_t longest_sequence(const Case& test);

}  // namespace gdncheck
