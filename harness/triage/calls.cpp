#include "harness/triage/calls.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/common/text.hpp"
#include "harness/scenario/boundaries.hpp"
#include "harness/scenario/limits.hpp"

namespace gdncheck::triage {
namespace {

constexpr std::int64_t kNearLines = 40;
constexpr std::int64_t kMostTokens = std::int64_t{1} << 34;
constexpr std::int64_t kMostHeads = 4096;
constexpr std::size_t kMostCalls = 2000;
constexpr std::int64_t kMostFilled = 1 << 22;  // offsets written out for elisions, in all

/// What one fact says of a call's size.
struct Extent {
  const Fact* fact = nullptr;
  std::int64_t rows = 1;
  std::int64_t length = 0;
  std::optional<std::int64_t> heads, width;
  bool is_kernel_input = false;
};

std::optional<Extent> extent_of(const Fact& fact) {
  std::vector<std::int64_t> shape = fact.integers();
  const std::string name = fact.key.substr(0, fact.key.find('.'));
  Extent extent{.fact = &fact, .is_kernel_input = name.size() == 1};
  if (name == "q" || name == "k" || name == "v") {
    if (shape.size() != 3 && shape.size() != 4) return std::nullopt;
    if (shape.size() == 4 && shape[2] > 256 && shape[1] <= 256) std::swap(shape[1], shape[2]);  // heads first
    extent.heads = shape.end()[-2];
    extent.width = shape.back();
    if (*extent.heads > kMostHeads || *extent.width > kMostHeads) return std::nullopt;
    shape.resize(shape.size() - 2);
  } else if (name == "g" || name == "beta" || name == "hidden") {
    if (shape.size() != 2 && shape.size() != 3) return std::nullopt;
    shape.pop_back();
  } else if (name == "position_ids" && shape.size() == 3) {
    shape.erase(shape.begin());
  }
  if (shape.size() > 2) return std::nullopt;
  if (shape.size() == 2 && shape[1] == 1 && !extent.is_kernel_input)
    std::swap(shape[0], shape[1]);  // Megatron's order
  extent.rows = shape.size() == 2 ? shape[0] : 1;
  extent.length = shape.back();
  return extent.rows <= kMostTokens / extent.length ? std::optional(extent) : std::nullopt;
}

class Gatherer {
 public:
  explicit Gatherer(const Facts& facts) : m_facts(facts), m_heads(reported_heads(facts)) {
    for (const auto& [key, same] : facts.by_key()) {
      for (const Fact& fact : same) {
        m_records[{fact.rank, fact.record}].emplace(key, &fact);
        if (key == "tokens") m_extents[fact.rank].push_back({.fact = &fact, .length = fact.integer()});
        if (!matches_size(key)) continue;
        if (const auto extent = extent_of(fact)) m_extents[fact.rank].push_back(*extent);
      }
    }
  }

  std::vector<Call> gather() {
    // With gaps between sequences, the padded offsets are the ones that address the rows.
    for (const char* key : {"cu_seqlens_padded", "cu_seqlens", "lengths", "seq_idx", "position_ids"}) {
      const std::vector<Fact>& lists = m_facts.all(key);
      for (std::size_t i = lists.size() - std::min(lists.size(), kMostCalls); i < lists.size(); ++i)
        add_packed(lists[i]);
      if (!m_calls.empty()) break;
    }
    for (const Fact& last : m_facts.all("last_offset")) {
      if (m_calls.size() >= kMostCalls || !m_packed.emplace(last.rank, last.record).second) continue;
      Call& call = m_calls.emplace_back(start_call(last));
      call.offsets = {0, last.integer()};
      call.lacks_middle = true;
      find_tokens(call);
    }
    for (const Fact& outcome : m_facts.all("outcome")) {
      if (m_calls.size() < kMostCalls && !m_packed.contains({outcome.rank, outcome.record}))
        add_counted(outcome);
    }
    for (const char* key : {"segments", "cu_seqlens.shape", "v.shape", "q.shape", "tokens", "sequence_length",
                            "hidden.shape"}) {
      if (m_calls.empty() && m_facts.has(key)) add_counted(m_facts.all(key).back());
    }
    return std::move(m_calls);
  }

  std::vector<Fact> inferred;

 private:
  using Place = std::pair<std::string, std::int64_t>;

  static bool matches_size(std::string_view key) {
    return key.ends_with(".shape") && !key.starts_with("cu_") && key != "state.shape" &&
           key != "lengths.shape" && key != "chunk_indices.shape";
  }

  [[nodiscard]] const Fact* beside(const Fact& anchor, const std::string& key) const {
    const auto& record = m_records.at({anchor.rank, anchor.record});
    const auto found = record.find(key);
    return found == record.end() ? nullptr : found->second;
  }

  /// From the anchor's own statement, or else from the report if that gives but one value.
  [[nodiscard]] std::optional<std::int64_t> count(const Fact& anchor, const std::string& key) const {
    if (const Fact* own = beside(anchor, key)) return own->integer();
    const std::vector<Fact>& all = m_facts.all(key);
    const auto is_other = [&](const Fact& fact) { return fact.numbers != all.front().numbers; };
    return all.empty() || all.size() > 16 || std::ranges::any_of(all, is_other) ? std::nullopt
                                                                                : m_facts.integer(key);
  }

  void infer(const Fact& from, std::string key, std::vector<double> numbers, std::string how) {
    const bool is_list = numbers.size() > 1;
    inferred.push_back({.key = std::move(key),
                        .numbers = std::move(numbers),
                        .is_list = is_list,
                        .origin = Origin::inferred,
                        .rank = from.rank,
                        .line = from.line,
                        .record = from.record,
                        .source = std::move(how)});
  }

  /// Whether so many more offsets may be written out.
  bool reserve(std::int64_t count) {
    if (count > limits::kSegments || m_filled + count > kMostFilled) return false;
    m_filled += count;
    return true;
  }

  /// By hand, people leave out a run of equal steps. PyTorch leaves out all but three entries at each end.
  bool fill_gap(const Fact& fact, Offsets& offsets) {
    const auto gap = static_cast<std::ptrdiff_t>(*fact.gap);
    if (gap < 2 || gap == std::ssize(offsets)) return false;
    const std::int64_t step = offsets[gap - 1] - offsets[gap - 2];
    const std::int64_t span = offsets[gap] - offsets[gap - 1];
    const bool is_steady_before = gap > 2 && offsets[gap - 2] - offsets[gap - 3] == step;
    const bool has_after = gap + 1 < std::ssize(offsets);
    const bool is_steady = has_after ? offsets[gap + 1] - offsets[gap] == step : is_steady_before;
    if (step <= 0 || span <= 0 || span % step != 0 || !is_steady || !reserve(span / step)) {
      return false;
    }
    Offsets middle(span / step - 1);
    std::ranges::generate(middle, [next = offsets[gap - 1], step]() mutable { return next += step; });
    offsets.insert(offsets.begin() + gap, middle.begin(), middle.end());
    infer(fact, "segments", {static_cast<double>(offsets.size() - 1)},
          fmt::format("the entries left out of {} go on in steps of {}", fact.key, step));
    return true;
  }

  void add_packed(const Fact& fact) {
    Call call = start_call(fact);
    Offsets& offsets = call.offsets = fact.integers();
    if (fact.key.starts_with("cu_")) {
      call.lacks_middle = fact.gap && !fill_gap(fact, offsets);
      if (fact.gap == fact.numbers.size() || fact.gap == 0) return;  // an end is missing
    } else if (fact.gap || std::ranges::min(offsets) < 0) {
      return;
    } else {
      if (fact.key == "lengths") {
        offsets.insert(offsets.begin(), 0);
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
      }
      if (fact.key == "seq_idx") offsets = offsets_from_indices(offsets);
      if (fact.key == "position_ids") offsets = offsets_from_positions(offsets, PositionRule::minimum);
      if (offsets.back() > kMostTokens || offsets.front() != 0) return;
      infer(fact, "cu_seqlens", {offsets.begin(), offsets.end()}, "from " + fact.key);
    }
    if (fact.key.starts_with("cu_")) find_tokens(call);
    m_packed.insert({fact.rank, fact.record});
    m_calls.push_back(std::move(call));
  }

  void find_tokens(Call& call) const {
    const Fact& anchor = call.anchor;
    std::vector<Extent> near;
    std::set<std::int64_t> counts;
    for (const std::string& rank : std::set<std::string>{anchor.rank, ""}) {
      const auto found = m_extents.find(rank);
      for (std::size_t i = 0; found != m_extents.end() && i < found->second.size(); ++i) {
        near.push_back(found->second[i]);
        counts.insert(near.back().rows * near.back().length);
      }
    }
    const auto distance = [&](const Extent& it) {
      const bool is_own = it.fact->origin == Origin::set ||
                          (it.fact->record == anchor.record && it.fact->rank == anchor.rank);
      return is_own ? 0 : 1 + std::abs(it.fact->line - anchor.line);
    };
    if (const Fact* length = beside(anchor, "sequence_length"))
      near.push_back({.fact = length, .length = length->integer()});
    const bool has_own = std::ranges::any_of(near, [&](const Extent& it) { return distance(it) == 0; });
    std::erase_if(near, [&](const Extent& it) {
      return has_own ? distance(it) > 0 : counts.size() > 1 && distance(it) > kNearLines;
    });
    if (near.empty()) return;

    // Tensors may be printed before they are flattened, or as one context-parallel rank's share.
    const std::int64_t end = call.offsets.back();
    const std::int64_t rows = count(anchor, "rows").value_or(1);
    const auto fits = [&](const Extent& it) {
      const std::int64_t tokens = it.rows * it.length;
      return tokens == end || tokens * m_cp == end ||
             (it.rows == 1 && !it.fact->is_list && tokens * rows == end);
    };
    const bool has_inputs = std::ranges::any_of(near, &Extent::is_kernel_input);
    const Extent best = std::ranges::min(near, {}, [&](const Extent& it) {
      return std::tuple(has_own && has_inputs && !it.is_kernel_input, !fits(it), !it.is_kernel_input,
                        distance(it));
    });
    call.tokens = fits(best) ? end : best.rows * best.length;
    call.rows = best.is_kernel_input && m_facts.has("gdn") ? best.rows : 1;
    call.are_tokens_sure =
        (has_own || counts.size() == 1) && best.rows == call.rows && best.fact->key != "sequence_length";
  }

  /// A call that is given by its counts.
  void add_counted(const Fact& anchor) {
    Call call = start_call(anchor);
    call.rows = count(anchor, "rows").value_or(1);
    std::optional<std::int64_t> length = count(anchor, "tokens");
    const bool is_total = length.has_value();
    if (!length) length = count(anchor, "sequence_length");
    for (const char* key : {"hidden.shape", "q.shape", "v.shape"}) {
      const Fact* shape = anchor.key == "outcome" ? beside(anchor, key) : m_facts.first(key);
      const auto extent = shape != nullptr ? extent_of(*shape) : std::nullopt;
      if (extent) std::tie(call.rows, length) = std::pair(extent->rows, extent->length);
    }
    std::optional<std::int64_t> segments = count(anchor, "segments");
    if (const auto entries = count(anchor, "cu_seqlens.shape"); entries > 1) segments = *entries - 1;
    if (segments && reserve(*segments)) {
      const bool is_each =
          !is_total && !m_facts.has("q.shape") && !m_facts.has("v.shape") && !m_facts.has("hidden.shape");
      const std::int64_t total = std::max(*segments, length.value_or(1) * (is_each ? *segments : 1));
      if (total > kMostTokens) return;
      for (std::int64_t i = 0; i <= *segments; ++i) call.offsets.push_back(total * i / *segments);
      call.rows = 1;
      call.tokens = total;
      call.anchor.origin = Origin::inferred;  // only the count of these offsets is the report's
    } else if (length && call.rows <= kMostTokens / *length) {
      call.tokens = call.rows * *length;
    } else {
      return;
    }
    m_calls.push_back(std::move(call));
  }

  [[nodiscard]] Call start_call(const Fact& anchor) const {
    Call call{.anchor = anchor, .heads = m_heads};
    call.anchor.numbers.clear();
    if (const Fact* outcome = beside(anchor, "outcome")) call.has_failed = outcome->text == "fail";
    if (const Fact* heads = beside(anchor, "heads")) {
      call.heads.keys = heads->integer();
      if (!m_facts.has("value_heads")) call.heads.values = heads->integer();
    }
    if (const Fact* heads = beside(anchor, "value_heads")) call.heads.values = heads->integer();
    return call;
  }

  const Facts& m_facts;
  Heads m_heads;
  std::int64_t m_cp = m_facts.degree("cp");
  std::int64_t m_filled = 0;
  std::map<Place, std::map<std::string, const Fact*>> m_records;
  std::map<std::string, std::vector<Extent>> m_extents;  // by rank
  std::set<Place> m_packed;
  std::vector<Call> m_calls;
};

}  // namespace

std::string preset_name(const Facts& facts) {
  const std::string named = lowercase(facts.text("model"));
  std::optional<std::int64_t> hidden = facts.integer("hidden_size");
  if (const Fact* shape = facts.first("hidden.shape")) hidden = shape->integers().back();
  std::vector<std::string> fitting;
  for (const std::string& preset : references::preset_names()) {
    if (!preset.starts_with("qwen")) continue;
    const std::string size = preset.substr(preset.find('-'), preset.find('b') - preset.find('-') + 1);
    const bool is_next = preset.starts_with("qwen3-next");
    if (named.ends_with("next")
            ? is_next
            : !named.empty() && !is_next && named.substr(named.find_last_of(" _-") + 1) == size.substr(1)) {
      return preset;
    }
    if (named.empty() && facts.has("gdn") && references::find_preset(preset)->hidden == hidden)
      fitting.push_back(preset);
  }
  return fitting.size() == 1 ? fitting.front() : "";
}

Heads reported_heads(const Facts& facts) {
  Heads heads;
  const std::int64_t shards = facts.degree("tp") * facts.degree("cp");
  const auto local = [&](std::int64_t count) { return count % shards == 0 ? count / shards : count; };
  if (const auto model = references::find_preset(preset_name(facts))) {
    heads = {local(model->key_heads), local(model->value_heads), model->key_dim, model->value_dim};
  } else {
    // With a model, these may be its attention's.
    heads.keys = heads.values = facts.integer("heads");
    heads.key_dim = heads.value_dim = facts.integer("head_dim");
  }
  const auto read = [&](const char* key, std::optional<std::int64_t>& field, bool is_sharded) {
    const Fact* fact = facts.first(key);
    if (fact != nullptr)
      field = is_sharded && fact->source.starts_with("linear") ? local(fact->integer()) : fact->integer();
  };
  read("key_heads", heads.keys, true);
  read("value_heads", heads.values, true);
  read("key_dim", heads.key_dim, false);
  read("value_dim", heads.value_dim, false);
  for (const std::string key : {"q.shape", "k.shape", "v.shape"}) {
    const auto extent = facts.has(key) ? extent_of(facts.all(key).back()) : std::nullopt;
    if (!extent || (extent->width == 256 && !preset_name(facts).empty())) continue;  // that is attention's
    (key[0] == 'v' ? heads.values : heads.keys) = extent->heads;
    (key[0] == 'v' ? heads.value_dim : heads.key_dim) = extent->width;
  }
  if (!heads.values) heads.values = heads.keys;
  if (!heads.value_dim) heads.value_dim = heads.key_dim;
  if (!heads.key_dim) heads.key_dim = heads.value_dim;
  return heads;
}

std::vector<Call> gather_calls(Facts& facts) {
  Gatherer gatherer(facts);
  std::vector<Call> calls = gatherer.gather();
  std::vector<Fact> inferred = std::move(gatherer.inferred);
  const Heads heads = reported_heads(facts);
  for (const auto& [key, value] : {std::pair{"key_heads", heads.keys},
                                   {"value_heads", heads.values},
                                   {"key_dim", heads.key_dim},
                                   {"value_dim", heads.value_dim}}) {
    const Fact* from = nullptr;
    for (const char* source : {key[0] == 'v' ? "v.shape" : "k.shape", "q.shape", "model", "heads", "head_dim",
                               "key_dim", "hidden.shape"}) {
      if (from == nullptr) from = facts.first(source);
    }
    if (!value || facts.has(key) || from == nullptr) continue;
    inferred.push_back({.key = std::string("local_") + key,
                        .numbers = {static_cast<double>(*value)},
                        .origin = Origin::inferred,
                        .rank = from->rank,
                        .line = from->line,
                        .source = "from " + from->source});
  }
  for (Fact& fact : inferred) facts.add(std::move(fact));
  return calls;
}

}  // namespace gdncheck::triage
