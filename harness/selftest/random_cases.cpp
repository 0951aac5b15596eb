#include "harness/selftest/random_cases.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

namespace gdncheck {
namespace {

/// The standard fixes mt19937_64's output, but not what its distributions make of it.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : m_engine(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(m_engine() % (most - least + 1));
  }
  bool one_in(std::int64_t odds) { return between(1, odds) == 1; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::mt19937_64 m_engine;
};

/// Lengths are multiples of `unit`.
Json random_batch(Dice& dice, std::int64_t unit) {
  if (dice.one_in(8)) return {{"sequences", Json::array({unit})}};
  Json batch;
  for (std::int64_t count = dice.between(1, 4); count > 0; --count) {
    if (dice.one_in(12)) batch["sequences"].push_back({{"padding", unit * dice.between(1, 5)}});
    const std::int64_t length =
        dice.one_in(5) ? dice.between(62, 66) : dice.between(1, dice.pick({1, 3, 8, 30, 140}));
    batch["sequences"].push_back((length + unit - 1) / unit * unit);
  }
  if (dice.one_in(3)) batch["pad_to_multiple"] = 16;
  return batch;
}

void vary_delta_rule(Dice& dice, Json& scenario) {
  const auto [key_dim, value_dim] =
      dice.pick<std::pair<int, int>>({{128, 128}, {128, 128}, {64, 64}, {32, 16}});
  const auto [key_heads, value_heads] = dice.pick<std::pair<int, int>>({{2, 4}, {2, 4}, {1, 1}, {1, 3}});
  scenario["model"].update({{"key_heads", key_heads},
                            {"value_heads", value_heads},
                            {"key_dim", key_dim},
                            {"value_dim", value_dim}});
  scenario["inputs"]["keys"] = dice.pick({"mixed", "mixed", "random", "repeated"});
  scenario["inputs"]["betas"] = dice.pick({"mixed", "mixed", "extreme", "large"});
  for (const char* option : {"initial_state", "final_state"}) scenario["op"][option] = dice.one_in(2);
  for (const char* option : {"fused_gate", "fused_beta"}) scenario["op"][option] = dice.one_in(4);
  scenario["op"]["l2norm"] = !dice.one_in(5);
}

/// Gives the unit of the lengths that the layout needs.
std::int64_t vary_model(Dice& dice, Json& scenario) {
  scenario["model"]["preset"] = dice.pick({"tiny", "tiny", "tiny", "tiny-moe", "tiny-next"});
  if (dice.one_in(2)) scenario["model"]["layer_types"] = Json::array({"linear_attention", "full_attention"});
  if (dice.one_in(5))
    scenario["frozen"] = Json::array({dice.pick({"*.layers.0.*", "*.linear_attn.*", "*embed_tokens*"})});
  if (!dice.one_in(3)) return 1;
  scenario["parallel"] = Json::parse(dice.pick(
      {R"({"tp": 2})", R"({"tp": 4})", R"({"tp": 2, "sp": true})", R"({"cp": 2})", R"({"pp": 2})"}));
  return scenario["parallel"].contains("cp") || scenario["parallel"].contains("sp") ? 4 : 1;
}

}  // namespace

Json random_scenario(std::uint64_t seed) {
  Dice dice(seed);
  const std::string level = dice.pick({"delta_rule", "delta_rule", "delta_rule", "delta_rule", "conv",
                                       "attention", "mixer", "layer", "model", "model"});
  Json scenario = {{"name", fmt::format("random-{}", seed)},
                   {"level", level},
                   {"model", {{"preset", "tiny"}}},
                   {"seed", seed}};
  scenario["dtype"] = dice.pick({"bf16", "bf16", "bf16", "fp16", "fp32"});
  if (level == "attention") {
    scenario["inputs"]["logits"] = dice.pick({"ordinary", "peaked", "negative"});
  } else if (dice.one_in(2)) {
    scenario["inputs"]["gates"] = dice.pick({"none", "weak", "strong", "wide", "resets"});
  }
  if (level == "delta_rule") vary_delta_rule(dice, scenario);
  const std::int64_t unit = level == "layer" || level == "model" ? vary_model(dice, scenario) : 1;
  Json& batch = scenario["batch"] = random_batch(dice, unit);
  const bool has_states =
      level == "delta_rule" && (scenario["op"]["initial_state"] || scenario["op"]["final_state"]);
  if (batch.contains("pad_to_multiple") && !has_states && dice.one_in(2)) batch["padding_as"] = "joined";
  return scenario;
}

}  // namespace gdncheck
