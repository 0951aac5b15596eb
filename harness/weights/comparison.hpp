#pragma once

#include "harness/weights/difference.hpp"

namespace gdncheck {

/// Whether a tensor belongs to the multi-token prediction head.
bool is_mtp(const std::string& name);

/// One set of weights against the set that it was made from.
struct WeightComparison {
  std::size_t total = 0;  // of the source's tensors
  std::size_t matched = 0;
  std::size_t gdn_total = 0;
  std::size_t gdn_matched = 0;
  std::size_t mtp_total = 0;
  std::vector<std::string> missing, missing_mtp, unexpected;
  /// Every tensor that is not identical. A tolerated one also counts as matched.
  std::map<std::string, Difference> tolerated, different;

  /// A copy may leave out the multi-token prediction head, as transformers does, but not a part of it.
  [[nodiscard]] bool passed() const;
  /// The largest `field` of any difference.
  [[nodiscard]] double largest(double Difference::*field) const;
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] std::map<std::string, double> figures() const;
  /// One line for each tensor that is not identical, the failures first.
  [[nodiscard]] std::vector<std::string> details() const;
};

/// Names may differ as transformers lets them: by "language_model.", by experts that are stacked or separate,
/// and by a tied lm_head that only one side stores. The rounding of Megatron's norm shift is tolerated in a
/// tensor's own type, and other rounding up to `tolerated_ulps`.
WeightComparison compare_weights(references::NamedTensors source, references::NamedTensors copy,
                                 double tolerated_ulps = 0);

}  // namespace gdncheck
