#pragma once

#include "harness/scenario/batch.hpp"
#include "harness/triage/facts.hpp"
#include "references/model/config.hpp"

// Gathers scattered facts into the kernel calls that they describe.
namespace gdncheck::triage {

/// On one rank.
struct Heads {
  std::optional<std::int64_t> keys, values, key_dim, value_dim;
};

struct Call {
  Fact anchor;                         // what it was built around, for its rank and line
  Offsets offsets;                     // empty: equal rows without cu_seqlens
  bool lacks_middle = false;           // of the offsets, so their count is unknown
  std::optional<std::int64_t> tokens;  // of all rows together
  bool are_tokens_sure = true;         // false if they may be another call's
  std::int64_t rows = 1;
  Heads heads;
  std::optional<bool> has_failed;
};

/// Adds what it infers to `facts`.
std::vector<Call> gather_calls(Facts& facts);

/// The preset that the report names, or that its hidden size implies. Empty if there is none.
std::string preset_name(const Facts& facts);

/// What the report says of the heads, wherever it says so.
Heads reported_heads(const Facts& facts);

}  // namespace gdncheck::triage
