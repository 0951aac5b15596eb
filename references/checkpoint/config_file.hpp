#pragma once

#include <filesystem>

#include "references/model/config.hpp"

// HuggingFace's config.json. What is wrong with one is thrown as std::invalid_argument.
namespace gdncheck::references {

/// Reads `folder`/config.json.
ModelConfig read_config(const std::filesystem::path& folder);
ModelConfig parse_config(std::string_view text, const std::filesystem::path& origin);
/// The text of a config.json that transformers loads.
std::string config_json(const ModelConfig& config);

}  // namespace gdncheck::references
