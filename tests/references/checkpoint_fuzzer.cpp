// libFuzzer's entry point for the parsers of safetensors and config.json. ./fuzz runs it under the
// sanitizers.
#include <stdexcept>

#include "references/aten.hpp"
#include "references/checkpoint/config_file.hpp"
#include "references/checkpoint/safetensors.hpp"

using namespace gdncheck::references;

/// Any outcome but a result or a refusal is a fault.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  std::optional<ModelConfig> config;
  try {
    if (text.starts_with('{')) {
      config = parse_config(text, "fuzz");
    } else {
      const at::Tensor bytes = at::empty({std::ssize(text)}, at::kByte);
      text.copy(static_cast<char*>(bytes.data_ptr()), size);
      for (const auto& [name, tensor] : parse_safetensors(bytes, "fuzz")) {
        const std::string contents(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
        if (text.find(contents) == std::string_view::npos)
          throw std::logic_error("a tensor is not from the file");
      }
    }
  } catch (const std::invalid_argument&) {
    return 0;
  }
  if (config && config_json(parse_config(config_json(*config), "fuzz")) != config_json(*config)) {
    throw std::logic_error("a config changed on being written and read");
  }
  return 0;
}
