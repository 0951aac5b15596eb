#include "references/model/layout.hpp"

#include <algorithm>
#include <numeric>

#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

constexpr int kMostRanks = 256;

void require_tp_divides(int tp, const char* what, std::int64_t value) {
  if (value % tp != 0) refuse("tp={} must divide {} ({}); choose a tp that does", tp, what, value);
}

bool has(const ModelConfig& config, LayerType type) {
  return std::ranges::count(config.layer_types, type) > 0;
}

}  // namespace

void validate(const Layout& layout, const ModelConfig& config) {
  const auto [fewest, most] = std::minmax({layout.tp, layout.cp, layout.pp});
  if (fewest < 1 || most > kMostRanks || layout.ranks() > kMostRanks) {
    refuse("tp={}, cp={} and pp={} must each be at least 1, and their product at most {}", layout.tp,
           layout.cp, layout.pp, kMostRanks);
  }
  if (has(config, LayerType::linear_attention) && config.key_heads % (layout.tp * layout.cp) != 0) {
    refuse(
        "tp x cp = {} x {} must divide the Gated DeltaNet's key heads ({}), since each rank takes whole "
        "heads; choose a product that does",
        layout.tp, layout.cp, config.key_heads);
  }
  if (has(config, LayerType::full_attention)) {
    require_tp_divides(layout.tp, "the query heads", config.query_heads);
    if (config.kv_heads % layout.tp != 0 && layout.tp % config.kv_heads != 0) {
      refuse("one of tp={} and the kv heads ({}) must divide the other; choose a tp for which one does",
             layout.tp, config.kv_heads);
    }
    require_tp_divides(layout.tp, "the rows of linear_qkv",
                       2 * (config.query_heads + config.kv_heads) * config.head_dim);
  }
  if (config.moe) {
    require_tp_divides(layout.tp, "an expert's width", config.moe->width);
    require_tp_divides(layout.tp, "the shared expert's width", config.moe->shared_width);
  } else {
    require_tp_divides(layout.tp, "the MLP's width", config.intermediate);
  }
  if (layout.tp > config.vocabulary)
    refuse("tp={} exceeds the vocabulary ({})", layout.tp, config.vocabulary);
  if (config.layers() % layout.pp != 0) {
    refuse("pp={} must divide the layers ({}); change one of them", layout.pp, config.layers());
  }
}

void validate(const Layout& layout, const std::vector<std::int64_t>& offsets, std::int64_t tokens) {
  if (layout.cp > 1 && (offsets.empty() || offsets.back() != tokens)) {
    refuse("cp={} needs offsets that end at the batch's {} tokens; make the padding a sequence", layout.cp,
           tokens);
  }
  if (layout.cp > 1 && layout.context_split == ContextSplit::zigzag) {
    for (std::size_t i = 1; i < offsets.size(); ++i) {
      const std::int64_t length = offsets[i] - offsets[i - 1];
      if (length >= 0 && length % (2 * layout.cp) == 0) continue;
      refuse(
          "zigzag cp={} cuts each sequence into {} equal chunks, but sequence {} has {} tokens; pad each to "
          "a multiple of {}, or use contiguous shards",
          layout.cp, 2 * layout.cp, i - 1, length, 2 * layout.cp);
    }
  }
  const int pieces = layout.cp * (layout.sp ? layout.tp : 1);
  if (tokens % pieces != 0) {
    refuse("{} cuts the batch into {} equal pieces, but it has {} tokens; pad it to a multiple of {}",
           layout.sp ? "sequence parallelism" : "context parallelism", pieces, tokens, pieces);
  }
}

std::vector<std::int64_t> context_rows(const Layout& layout, int cp_rank,
                                       const std::vector<std::int64_t>& offsets, std::int64_t tokens) {
  std::vector<std::int64_t> rows;
  const auto take = [&rows](std::int64_t base, Span span) {
    rows.resize(rows.size() + span.length);
    std::iota(rows.end() - span.length, rows.end(), base + span.start);
  };
  if (layout.cp == 1 || layout.context_split == ContextSplit::contiguous) {
    take(0, share(tokens, cp_rank, layout.cp));
    return rows;
  }
  const int chunks = 2 * layout.cp;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    for (const int chunk : {cp_rank, chunks - 1 - cp_rank}) {
      take(offsets[i - 1], share(offsets[i] - offsets[i - 1], chunk, chunks));
    }
  }
  return rows;
}

}  // namespace gdncheck::references
