#pragma once

#include <nlohmann/json_fwd.hpp>

#include "harness/lint/lint.hpp"

namespace gdncheck::lint {

/// All text of sample i is this token plus i, so that the truth can be read back from any collator's output.
inline constexpr std::int64_t kFirstSampleToken = 1001;

/// Sets the target's batch and tokens from a collator's tensors, each {"shape", "dtype", "values"}. The
/// findings are those that only this form shows. `tokens` stays unset if the samples cannot be found again.
Findings read_collated(const nlohmann::json& tensors, const std::vector<std::int64_t>& lengths,
                       Target& target);

}  // namespace gdncheck::lint
