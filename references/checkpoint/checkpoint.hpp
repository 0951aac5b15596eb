#pragma once

#include <filesystem>

#include "references/checkpoint/config_file.hpp"
#include "references/tensors.hpp"

// Folders in HuggingFace's layout. What is wrong with one is thrown as std::invalid_argument.
namespace gdncheck::references {

/// Every tensor of model.safetensors, or of the shards that its index lists: mapped, under the stored names.
NamedTensors read_tensors(const std::filesystem::path& folder);

/// The same tensors under the names of `parameters(config)`, whichever way transformers saved them: with or
/// without "language_model.", and with experts stacked or one by one. Other tensors keep their names.
NamedTensors canonical_tensors(const NamedTensors& stored, const ModelConfig& config);

/// The tensors of `parameters(config)`, in their stored types, with their shapes checked. `config` may have
/// fewer layers than the checkpoint, or no vision tower.
NamedTensors read_weights(const std::filesystem::path& folder, const ModelConfig& config);

/// Writes config.json and model.safetensors, making the folder if need be.
void write_checkpoint(const std::filesystem::path& folder, const ModelConfig& config,
                      const NamedTensors& weights);

}  // namespace gdncheck::references
