#pragma once

#include "references/ops/ops.hpp"

namespace gdncheck::references {

/// Where one sequence's queries and keys lie.
struct AttentionSpan {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;
};

/// One span for each sequence. Throws std::invalid_argument if the arguments do not fit together.
std::vector<AttentionSpan> attention_spans(const AttentionArgs& args);

/// Softmax attention, a block of queries at a time, so memory is linear in a sequence's length. A query that
/// sees no key gives zeros.
at::Tensor attention(const AttentionArgs& args, const Precision& precision);

}  // namespace gdncheck::references
