#pragma once

#include "harness/parallel/ranks.hpp"

namespace gdncheck {

/// How a sampler meets each sequence: a prefill, then single tokens, then the rest as one more prefill.
struct Decoding {
  std::int64_t prefill = 1;  // tokens; a sequence's images are always within its prefill
  std::int64_t steps = 0;
};

/// The logits of `job`, computed pass by pass from cached conv rows, recurrent states, keys and values.
/// As in a serving engine, there is no sequence or context parallelism. The cache sits above the job's ops
/// and whatever `hook` does to them.
at::Tensor decode_logits(const references::ModelJob& job, const Decoding& decoding,
                         const RankHook& hook = {});

}  // namespace gdncheck
