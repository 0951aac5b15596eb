#include "harness/shrink/shrinker.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>
#include <unordered_set>

#include "harness/common/errors.hpp"
#include "harness/scenario/parse.hpp"
#include "harness/scenario/write.hpp"
#include "harness/shrink/batch_edits.hpp"

namespace gdncheck {
namespace {

using references::ModelConfig;

/// Offers `remove(first, last)` ever shorter runs of the `count()` items.
void remove_runs(const auto& count, const auto& remove) {
  for (std::size_t run = std::bit_floor(count()); run > 0; run /= 2) {
    for (std::size_t first = 0; first < count();) {
      if (!remove(first, std::min(first + run, count()))) first += run;
    }
  }
}

/// A binary search, if failing is monotonic in the number. Steps of powers of two also keep its remainder, on
/// which faults at a chunk's edge depend.
void lower(std::int64_t number, const auto& accepts) {
  for (const std::int64_t least : {1, 2}) {
    if (least < number && accepts(least)) return;
  }
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(number)); step > 0; step /= 2) {
    while (number > step && accepts(number - step)) number -= step;
  }
}

class Shrinker {
 public:
  Shrinker(Case failing, const StillFails& still_fails)
      : m_case(std::move(failing)), m_still_fails(still_fails) {}

  Shrunk run() {
    try {
      if (!m_case.tensors.empty() && !attempt_patch({{"tensors", nullptr}})) {
        throw BadInput(
            "the failure needs the stored tensors, which fit no other shape, so it cannot be shrunk");
      }
      for (std::string before; std::exchange(before, m_case.source) != m_case.source;) {
        shrink_model_size();
        shrink_layout();
        shrink_layers();
        shrink_sequences();
        shrink_lengths();
        shrink_heads();
        drop_options();
      }
    } catch (const OutOfTime&) {
      return {m_case, false};
    }
    return {m_case, true};
  }

 private:
  /// The current case, with its batch and an op's own heads spelt out.
  [[nodiscard]] Json scenario() const {
    Json json = standalone_scenario(m_case);
    json["batch"] = batch_json(m_case.batch);
    if (json["model"].is_string()) json["model"] = {{"preset", json["model"]}};
    if (m_case.has_layers() || !json.contains("parallel") || !m_case.checkpoint.empty()) return json;
    json.erase("parallel");
    const ModelConfig& model = m_case.model;
    json["model"].update(m_case.level == Level::attention
                             ? Json{{"kv_heads", model.kv_heads}, {"query_heads", model.query_heads}}
                             : Json{{"key_heads", model.key_heads}, {"value_heads", model.value_heads}});
    return json;
  }

  /// Keeps the changed scenario if it is valid and still fails.
  bool attempt(const std::function<void(Json&)>& change) {
    Json candidate = scenario();
    m_tried.insert(std::hash<std::string>()(candidate.dump()));
    change(candidate);
    for (const char* key : {"parallel", "op", "inputs"}) {
      if (candidate.contains(key) && candidate[key].empty()) candidate.erase(key);
    }
    if (!m_tried.insert(std::hash<std::string>()(candidate.dump())).second) return false;
    std::optional<Case> parsed;
    try {
      parsed = parse_case(candidate, m_case.file);
    } catch (const BadInput&) {
      return false;
    }
    if (!m_still_fails(*parsed)) return false;
    m_case = std::move(*parsed);
    return true;
  }

  bool attempt_patch(const Json& patch) {
    return attempt([&](Json& json) { json.merge_patch(patch); });
  }

  bool attempt_batch(const Batch& batch) {
    return attempt([&](Json& json) { json["batch"] = batch_json(batch); });
  }

  /// First, because it makes every later step quick.
  void shrink_model_size() {
    if (!m_case.has_layers() || m_case.model_name.starts_with("tiny")) return;
    const bool is_next = m_case.model.family == references::Family::qwen3_next;
    const std::string preset = is_next ? "tiny-next" : m_case.model.moe ? "tiny-moe" : "tiny";
    if (attempt([&](Json& json) { json["model"] = {{"preset", preset}}; })) return;
    if (m_case.checkpoint.empty()) attempt_patch({{"model", {{"vocabulary", 256}, {"hidden", 64}}}});
  }

  void shrink_layout() {
    if (!m_case.has_layers()) return;
    attempt_patch({{"parallel", nullptr}});
    attempt_patch({{"parallel", {{"sp", nullptr}}}});
    for (const auto& [key, degree] :
         {std::pair{"pp", m_case.layout.pp}, {"cp", m_case.layout.cp}, {"tp", m_case.layout.tp}}) {
      lower(degree, [&, key = key](std::int64_t fewer) {
        return attempt_patch({{"parallel", {{key, fewer == 1 ? Json() : Json(fewer)}}}});
      });
    }
  }

  void shrink_layers() {
    if (!m_case.has_layers()) return;
    if (!m_case.checkpoint.empty()) {
      lower(m_case.model.layers(), [&](std::int64_t layers) {
        return attempt_patch({{"model", {{"layers", layers}}}});
      });
      return;
    }
    const auto& types = m_case.model.layer_types;
    remove_runs([&] { return types.size(); },
                [&](std::size_t first, std::size_t last) {
                  Json kept = Json::array();
                  for (std::size_t i = 0; i < types.size(); ++i) {
                    const bool is_gdn = types[i] == references::LayerType::linear_attention;
                    if (i < first || i >= last)
                      kept.push_back(is_gdn ? "linear_attention" : "full_attention");
                  }
                  return attempt_patch({{"model", {{"layers", nullptr}, {"layer_types", kept}}}});
                });
  }

  void shrink_sequences() {
    attempt([](Json& json) {
      json["batch"] = {{"sequences", json["batch"]["sequences"]}};
    });  // told the truth
    Batch plain = m_case.batch;
    for (Segment& segment : plain.segments)
      segment = {.length = segment.length, .is_padding = segment.is_padding};
    attempt_batch(plain);
    remove_runs([&] { return m_case.batch.segments.size(); },
                [&](std::size_t first, std::size_t last) {
                  return attempt_batch(without_segments(m_case.batch, first, last));
                });
  }

  void shrink_lengths() {
    const std::vector<Segment>& segments = m_case.batch.segments;
    const auto cap = [&](std::size_t first, std::size_t last, std::int64_t longest) {
      lower(longest, [&](std::int64_t length) {
        return attempt_batch(with_length_cap(m_case.batch, first, last, length));
      });
    };
    cap(0, segments.size(), std::ranges::max(segments, {}, &Segment::length).length);
    for (std::size_t i = 0; i < segments.size(); ++i) cap(i, i + 1, segments[i].length);
  }

  void shrink_heads() {
    const ModelConfig& model = m_case.model;
    if (m_case.runs_delta_rule() || m_case.runs_conv())
      shrink_head_pair("key_heads", model.key_heads, "value_heads", model.value_heads);
    if (m_case.runs_attention())
      shrink_head_pair("kv_heads", model.kv_heads, "query_heads", model.query_heads);
  }

  void shrink_head_pair(const char* shared_key, std::int64_t shared, const char* key, std::int64_t heads) {
    std::int64_t group = heads / shared;
    const auto attempt_heads = [&](std::int64_t new_shared, std::int64_t new_group) {
      if (!attempt_patch({{"model", {{shared_key, new_shared}, {key, new_shared * new_group}}}}))
        return false;
      std::tie(shared, group) = std::pair(new_shared, new_group);
      return true;
    };
    lower(shared, [&](std::int64_t fewer) { return attempt_heads(fewer, group); });
    lower(group, [&](std::int64_t smaller) { return attempt_heads(shared, smaller); });
  }

  void drop_options() {
    for (const char* key : {"against_huggingface", "frozen", "inputs", "op"}) attempt_patch({{key, nullptr}});
    const Json json = scenario();
    for (const char* section : {"inputs", "op"}) {
      const Json options = json.value(section, Json::object());
      for (const auto& [key, value] : options.items()) attempt_patch({{section, {{key, nullptr}}}});
    }
  }

  Case m_case;
  const StillFails& m_still_fails;
  std::unordered_set<std::size_t> m_tried;
};

}  // namespace

Shrunk shrink(const Case& failing, const StillFails& still_fails) {
  return Shrinker(failing, still_fails).run();
}

}  // namespace gdncheck
