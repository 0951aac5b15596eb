#include "references/checkpoint/checkpoint.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "references/aten.hpp"
#include "references/checkpoint/files.hpp"
#include "references/checkpoint/safetensors.hpp"
#include "references/model/parameters.hpp"
#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

namespace fs = std::filesystem;
constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

NamedTensors read_shards(const fs::path& folder) {
  std::map<std::string, std::string> files;
  read_json_object(folder / kIndexFile, [&](const nlohmann::json& index) {
    index.at("weight_map").get_to(files);
    for (const auto& [name, file] : files) {
      if (fs::path(file).filename() == file && file != ".." && file.find('\0') == std::string::npos) continue;
      refuse("tensor {} is in \"{}\", but shards must be plain file names in the same folder", name, file);
    }
  });
  std::map<std::string, NamedTensors> shards;
  for (const auto& [name, file] : files) {
    if (!shards.contains(file)) shards[file] = read_safetensors(folder / file);
    if (!shards[file].contains(name)) {
      refuse("{}: lists tensor {} in {}, which does not hold it", (folder / kIndexFile).string(), name, file);
    }
  }
  // transformers loads all that a shard holds, listed or not.
  NamedTensors tensors;
  for (auto& [file, shard] : shards) {
    tensors.merge(shard);
    if (!shard.empty())
      refuse("{}: holds tensor {}, as another shard does", (folder / file).string(), shard.begin()->first);
  }
  return tensors;
}

/// Takes "experts.E.{gate,up,down}_proj.weight" out of `tensors` and stacks them, if they are all there.
void stack_experts(NamedTensors& tensors, const std::string& prefix, std::int64_t experts,
                   const std::string& stacked, const std::vector<std::string>& matrices) {
  std::vector<std::string> names;
  std::vector<at::Tensor> parts;
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    for (const std::string& matrix : matrices) {
      const auto found =
          tensors.find(names.emplace_back(fmt::format("{}{}.{}.weight", prefix, expert, matrix)));
      if (found == tensors.end() || found->second.dim() != 2) return;
      parts.push_back(found->second);
      if (parts.back().sizes() != parts.front().sizes()) return;
    }
  }
  if (!tensors.emplace(prefix + stacked, at::cat(parts).unflatten(0, {experts, -1})).second) return;
  for (const std::string& name : names) tensors.erase(name);
}

}  // namespace

NamedTensors read_tensors(const fs::path& folder) {
  std::error_code unreadable;
  if (fs::exists(folder / kSingleFile, unreadable)) return read_safetensors(folder / kSingleFile);
  if (fs::exists(folder / kIndexFile, unreadable)) return read_shards(folder);
  refuse("{}: has neither {} nor {}", folder.string(), kSingleFile, kIndexFile);
}

NamedTensors canonical_tensors(const NamedTensors& stored, const ModelConfig& config) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : stored) {
    std::string canonical = name;
    for (const std::string_view prefix : {"model.language_model.", "model."}) {
      if (!name.starts_with(prefix) || name.starts_with(kVisionPrefix)) continue;
      canonical = text_prefix(config) + name.substr(prefix.size());
      break;
    }
    if (!tensors.emplace(canonical, tensor).second) refuse("tensor {} is stored under two names", canonical);
  }
  if (!config.moe) return tensors;
  for (std::int64_t layer = 0; layer < config.layers(); ++layer) {
    const std::string prefix = layer_prefix(config, layer) + "mlp.experts.";
    stack_experts(tensors, prefix, config.moe->experts, "gate_up_proj", {"gate_proj", "up_proj"});
    stack_experts(tensors, prefix, config.moe->experts, "down_proj", {"down_proj"});
  }
  return tensors;
}

NamedTensors read_weights(const fs::path& folder, const ModelConfig& config) {
  const NamedTensors stored = canonical_tensors(read_tensors(folder), config);
  NamedTensors weights;
  for (const Parameter& parameter : parameters(config)) {
    const auto found = stored.find(parameter.name);
    if (found == stored.end()) refuse("{}: has no tensor {}", folder.string(), parameter.name);
    const at::Tensor& tensor = found->second;
    if (tensor.sizes() != parameter.shape) {
      refuse("{}: tensor {} is {}, but the config implies {}", folder.string(), parameter.name,
             c10::str(tensor.sizes()), c10::str(at::IntArrayRef(parameter.shape)));
    }
    if (!tensor.is_floating_point() || tensor.element_size() < 2) {
      refuse("{}: tensor {} is {}; quantised weights are not supported", folder.string(), parameter.name,
             c10::toString(tensor.scalar_type()));
    }
    weights[parameter.name] = tensor;
  }
  return weights;
}

void write_checkpoint(const fs::path& folder, const ModelConfig& config, const NamedTensors& weights) {
  fs::create_directories(folder);
  write_safetensors(folder / kSingleFile, weights, {{"format", "pt"}});
  replace_file(folder / "config.json", [&](std::ostream& stream) { stream << config_json(config); });
}

}  // namespace gdncheck::references
