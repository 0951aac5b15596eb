#pragma once

#include <filesystem>

#include "references/tensors.hpp"

namespace gdncheck::references {

using Metadata = std::map<std::string, std::string>;

/// Maps the file; the tensors keep the mapping alive, and writing to them leaves the file alone.
/// Throws std::invalid_argument naming the file and what is wrong with it.
NamedTensors read_safetensors(const std::filesystem::path& file, Metadata* metadata = nullptr);

/// Takes tensors on any device. Replaces `file` only once all is written; throws std::runtime_error
/// otherwise.
void write_safetensors(const std::filesystem::path& file, const NamedTensors& tensors,
                       const Metadata& metadata = {});

}  // namespace gdncheck::references
