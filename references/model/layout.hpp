#pragma once

#include "references/model/config.hpp"

namespace gdncheck::references {

/// How context parallelism deals out tokens.
enum class ContextSplit : std::uint8_t {
  zigzag,      // each sequence is cut into 2 cp chunks; rank c holds chunks c and 2 cp - 1 - c
  contiguous,  // the packed batch is cut into cp pieces
};

struct Coordinate {
  int tp = 0;
  int cp = 0;
  int pp = 0;
};

struct Layout {
  int tp = 1;
  bool sp = false;
  int cp = 1;
  int pp = 1;
  ContextSplit context_split = ContextSplit::zigzag;

  [[nodiscard]] int ranks() const { return tp * cp * pp; }
  /// Megatron's order: tp varies fastest, then cp.
  [[nodiscard]] Coordinate coordinate(int rank) const {
    return {rank % tp, rank / tp % cp, rank / (tp * cp)};
  }
  [[nodiscard]] int rank(Coordinate at) const { return (at.pp * cp + at.cp) * tp + at.tp; }
};

/// Throws std::invalid_argument with the rule that `layout` breaks for this model, and the remedy.
void validate(const Layout& layout, const ModelConfig& config);
/// The same for a batch of `tokens` rows divided by `offsets`.
void validate(const Layout& layout, const std::vector<std::int64_t>& offsets, std::int64_t tokens);

/// A run of indices.
struct Span {
  std::int64_t start = 0;
  std::int64_t length = 0;

  [[nodiscard]] std::int64_t end() const { return start + length; }
};

/// The `index`th of `parts` runs, as equal as can be, into which `total` indices are cut.
inline Span share(std::int64_t total, std::int64_t index, std::int64_t parts) {
  const std::int64_t start = total * index / parts;
  return {start, total * (index + 1) / parts - start};
}

/// The rows of the batch that context-parallel rank `cp_rank` holds, in its own order.
std::vector<std::int64_t> context_rows(const Layout& layout, int cp_rank,
                                       const std::vector<std::int64_t>& offsets, std::int64_t tokens);

}  // namespace gdncheck::references
