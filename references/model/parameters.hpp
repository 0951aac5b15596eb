#pragma once

#include "references/model/config.hpp"

namespace gdncheck::references {

/// What a parameter does, which decides how it is initialised.
enum class Role : std::uint8_t {
  embedding,          // a table of rows
  projection,         // a matrix, or a stack of them
  output_projection,  // one that writes to the residual stream
  conv,
  a_log,
  dt_bias,
  centred_gain,  // used as 1 + w
  gain,
  bias,
};

/// The parts that trainers freeze.
enum class Part : std::uint8_t { language, vision, projection };

struct Parameter {
  std::string name;  // HuggingFace's
  std::vector<std::int64_t> shape;
  Role role = Role::projection;
  std::int64_t fan_in = 1;
  Part part = Part::language;
  std::int64_t layer = -1;   // of the decoder; -1 outside it
  bool is_gdn = false;       // under linear_attn
  bool kept_in_f32 = false;  // by the released checkpoints

  [[nodiscard]] std::int64_t elements() const;
};

/// Every parameter, in the order of use. A tied lm_head is not listed.
std::vector<Parameter> parameters(const ModelConfig& config);

std::int64_t parameter_elements(const ModelConfig& config);

inline constexpr const char* kVisionPrefix = "model.visual.";
/// "model.language_model.", or "model." for Qwen3-Next.
std::string text_prefix(const ModelConfig& config);
/// The text prefix and "layers.N.".
std::string layer_prefix(const ModelConfig& config, std::int64_t layer);

}  // namespace gdncheck::references
