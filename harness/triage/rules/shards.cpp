#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "harness/faults/catalogue.hpp"
#include "harness/triage/rules/rules.hpp"

namespace gdncheck::triage {
namespace {

struct Displacement {
  std::int64_t rows = 0;
  std::int64_t first = -1;
};

/// Which rows move when shards that each hold a slice of every section are joined end to end.
Displacement displacement(const std::vector<std::int64_t>& sections, std::int64_t tp) {
  Displacement moved;
  std::int64_t joined = 0;
  for (std::int64_t rank = 0; rank < tp; ++rank) {
    std::int64_t start = 0;
    for (const std::int64_t section : sections) {
      const std::int64_t slice = section / tp;
      if (start + rank * slice != joined) {
        moved.rows += slice;
        if (moved.first < 0) moved.first = joined;
      }
      joined += slice;
      start += section;
    }
  }
  return moved;
}

}  // namespace

void diagnose_shards(Diagnosis& diagnosis) {
  const Facts& facts = diagnosis.facts;
  const std::int64_t tp = facts.degree("tp");
  if (!facts.has("differing_rows")) return;
  const std::string preset = preset_name(facts);
  const references::ModelConfig model = references::find_preset(preset).value_or(references::ModelConfig());
  const std::int64_t heads = facts.integer("value_heads").value_or(model.value_heads);
  const std::int64_t width =
      preset.empty() ? facts.integer("head_dim").value_or(model.key_dim) : model.key_dim;
  const std::int64_t keys =
      facts.integer("key_heads").value_or(model.key_heads) * facts.integer("key_dim").value_or(width);
  const std::int64_t values = heads * facts.integer("value_dim").value_or(width);
  if (tp == 1) ask(diagnosis, "tp", "Give the tensor-parallel size of the export: --set tp=N.");
  if (heads == 0)
    ask(diagnosis, "value_heads", "Name the model, or give linear_num_key_heads and linear_num_value_heads.");
  if (tp == 1 || heads == 0) return;

  const std::map<std::string, std::vector<std::int64_t>> weights = {
      {"in_proj", {keys, keys, values, values, heads, heads}}, {"conv1d", {keys, keys, values}}};
  std::vector<std::string> predictions;
  const Fact* shown = nullptr;
  for (const Fact& fact : facts.all("differing_rows")) {
    for (const auto& [name, sections] : weights) {
      const Displacement moved = displacement(sections, tp);
      const std::int64_t total = std::reduce(sections.begin(), sections.end());
      if (fact.integers() != std::vector{moved.rows, total} ||
          facts.integer("first_differing_row").value_or(moved.first) != moved.first ||
          predictions.size() == weights.size()) {
        continue;
      }
      predictions.push_back(
          fmt::format("{} of {}'s {} rows, from row {}", moved.rows, name, total, moved.first));
      if (shown == nullptr) shown = &fact;
    }
  }
  if (shown == nullptr) return;
  reports::Finding finding = name_fault("shard-order", true,
                                        fmt::format("Joining {} shards end to end moves {}. The report has "
                                                    "exactly these counts, so this is a permutation and "
                                                    "not a loss of precision.",
                                                    tp, fmt::join(predictions, ", and ")));
  finding.fix =
      "Split each shard into its sections (q, k, v, z, b, a; the conv's q, k, v), and join section by "
      "section.";
  add_finding(diagnosis, finding, *shown);
  diagnosis.library = "megatron-core";
  diagnosis.variants.clear();
  add_variant(diagnosis, fmt::format("tp={}", tp),
              {{"level", "layer"},
               {"model",
                {{"preset", model.family == references::Family::qwen3_next ? "tiny-next" : "tiny"},
                 {"layer_types", {"linear_attention"}}}},
               {"batch", {{"sequences", Json::array({96})}}},
               {"dtype", reported_dtype(facts)},
               {"parallel", {{"tp", tp}}}},
              true);
}

}  // namespace gdncheck::triage
