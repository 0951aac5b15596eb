#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <unordered_map>

// cuDNN's fused attention on ragged tensors, through NVIDIA's frontend. No LibTorch here: each of the two is
// slow to compile.
namespace gdncheck::attention::ragged {

/// What a graph is built for. Token tensors are [tokens, heads, width].
struct Problem {
  std::int64_t sequences, queries, keys;  // upper bounds
  std::int64_t query_heads, kv_heads, width;
  bool is_bf16;
  bool causal, from_bottom_right;
  bool backward = false;

  auto operator<=>(const Problem&) const = default;
};

enum Slot : std::uint8_t {
  kQ = 1,
  kK,
  kV,
  kO,
  kLogSums,  // fp32, [tokens, query_heads]
  kScale,    // one float, on the host
  // int32, [sequences]
  kQueryLengths,
  kKeyLengths,
  // int64, [sequences + 1], counted in elements
  kQOffsets,
  kKOffsets,
  kVOffsets,
  kOOffsets,
  kLogSumOffsets,
  // backward
  kDQ,
  kDK,
  kDV,
  kDO,
};

using Buffers = std::unordered_map<std::int64_t, void*>;

/// Runs on the default stream. Throws UnsupportedAttention if cuDNN has no engine for the problem.
void execute(const Problem& problem, Buffers buffers,
             const std::function<void*(std::int64_t bytes)>& workspace);

}  // namespace gdncheck::attention::ragged
