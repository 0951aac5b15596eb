#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "harness/scenario/batch.hpp"
#include "references/model/layout.hpp"

namespace gdncheck {

enum class Level : std::uint8_t { delta_rule, conv, attention, mixer, layer, model };
inline constexpr std::array<std::string_view, 6> kLevelNames = {"delta_rule", "conv",  "attention",
                                                                "mixer",      "layer", "model"};
inline std::string_view name(Level level) { return kLevelNames.at(static_cast<std::size_t>(level)); }

// The regimes that seeded inputs are drawn from. docs/scenarios.md says what each exposes.
enum class Gates : std::uint8_t { mixed, none, weak, strong, wide, resets };
enum class Keys : std::uint8_t { mixed, random, repeated };
enum class Betas : std::uint8_t { mixed, extreme, large };
enum class Logits : std::uint8_t { ordinary, peaked, negative };
enum class Mask : std::uint8_t { none, window, random };

struct InputRegime {
  Gates gates = Gates::mixed;
  Keys keys = Keys::mixed;
  Betas betas = Betas::mixed;
  Logits logits = Logits::ordinary;
  double magnitude = 1;  // of values, states and the conv's input
};

/// The arguments of a single op.
struct OpOptions {
  bool packed = true;    // false: equal sequences as the rows of a batch, without cu_seqlens
  bool strided = false;  // inputs are slices of one wider tensor
  std::optional<double> scale;
  // delta_rule
  bool initial_state = false;
  bool final_state = false;
  bool l2norm = true;
  bool fused_gate = false;
  bool fused_beta = false;
  // conv
  bool bias = false;
  bool silu = true;
  // attention
  bool causal = true;
  bool gaps = false;  // padding is told as the unused end of the sequence before it
  Mask mask = Mask::none;
};

/// What is done with the model around its forward and backward pass.
struct Lifecycle {
  bool round_trip = false;
  bool optimizer_step = false;
  std::vector<std::int64_t> prefills;  // each is a run of its own
  std::int64_t decode_steps = 4;
};

struct KnownFailure {
  std::string reason;
  std::set<std::string> faults;                 // empty: whatever the cause
  std::string status;                           // "fail", "crash" or "timeout"; empty: any of them
  std::string subject;                          // a glob; empty: every subject
  std::map<std::string, std::string> versions;  // the range of each library in which it applies
};

struct Expectation {
  std::optional<std::string> raises;  // an RE2 expression
  std::optional<KnownFailure> known_failure;
};

/// One point of a scenario's matrix.
struct Case {
  std::string name;
  std::filesystem::path file;
  std::string source;  // a scenario that holds this case alone, as JSON

  Level level = Level::model;
  references::ModelConfig model;
  std::string model_name;
  std::filesystem::path checkpoint;  // empty: seeded weights
  Batch batch;
  Dtype dtype = Dtype::bf16;
  references::Layout layout;
  std::string attention;  // empty: the subject's default
  std::uint64_t seed = 0;
  std::filesystem::path tensors;  // a file of inputs, in the place of seeded ones
  InputRegime inputs;
  OpOptions op;
  bool backward = true;
  std::set<std::string> frozen;  // parameters, under HuggingFace's names

  bool needs_gpu = false;
  bool against_huggingface = false;
  Lifecycle lifecycle;
  std::map<std::string, std::string> versions;  // of the libraries that the scenario speaks of
  std::optional<double> timeout;                // seconds for each run of the subject
  Expectation expect;

  [[nodiscard]] bool has_layers() const { return level == Level::layer || level == Level::model; }
  /// Whether the level runs a Gated DeltaNet's recurrence, its conv, or softmax attention.
  [[nodiscard]] bool runs_delta_rule() const;
  [[nodiscard]] bool runs_conv() const;
  [[nodiscard]] bool runs_attention() const;
};

/// Such as "tp=2 sp cp=2".
std::string describe(const references::Layout& layout);

}  // namespace gdncheck
