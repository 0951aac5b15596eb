#pragma once

#include <filesystem>
#include <iosfwd>

#include "references/tensors.hpp"

namespace gdncheck::references {

using Metadata = std::map<std::string, std::string>;

/// Maps the file; the tensors keep the mapping alive, and writing to them leaves the file alone.
/// Throws std::invalid_argument naming the file and what is wrong with it.
NamedTensors read_safetensors(const std::filesystem::path& file, Metadata* metadata = nullptr);

/// The same for a file's bytes, a uint8 tensor, which the result shares. `origin` names them in errors.
NamedTensors parse_safetensors(const at::Tensor& bytes, const std::filesystem::path& origin,
                               Metadata* metadata = nullptr);

void write_safetensors(std::ostream& stream, const NamedTensors& tensors, const Metadata& metadata = {});

/// Takes tensors on any device. Replaces `file` only once all is written; throws std::runtime_error
/// otherwise.
void write_safetensors(const std::filesystem::path& file, const NamedTensors& tensors,
                       const Metadata& metadata = {});

}  // namespace gdncheck::references
