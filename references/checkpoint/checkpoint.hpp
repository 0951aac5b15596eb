#pragma once

#include <filesystem>

#include "references/model/config.hpp"
#include "references/tensors.hpp"

// Folders in HuggingFace's layout. What is wrong with one is thrown as std::invalid_argument.
namespace gdncheck::references {

/// Reads `folder`/config.json.
ModelConfig read_config(const std::filesystem::path& folder);
/// The text of a config.json that transformers loads.
std::string config_json(const ModelConfig& config);

/// Every tensor of model.safetensors, or of the shards that its index lists: mapped, under the stored names.
NamedTensors read_tensors(const std::filesystem::path& folder);

/// The tensors of `parameters(config)`, in their stored types, with their shapes checked. `config` may have
/// fewer layers than the checkpoint, or no vision tower.
NamedTensors read_weights(const std::filesystem::path& folder, const ModelConfig& config);

/// Writes config.json and model.safetensors, making the folder if need be.
void write_checkpoint(const std::filesystem::path& folder, const ModelConfig& config,
                      const NamedTensors& weights);

}  // namespace gdncheck::references
