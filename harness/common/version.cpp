#include "harness/common/version.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "harness/common/text.hpp"

namespace gdncheck {

std::optional<Version> Version::parse(std::string_view text) {
  static const RE2 kForm(R"((?i)^\s*v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?([.-]?(?:dev|rc|[ab]\d))?)");
  Version version;
  std::string patch;
  std::string early;
  if (!RE2::PartialMatch({text.data(), text.size()}, kForm, version.numbers.data(), &version.numbers[1],
                         &patch, &early)) {
    return std::nullopt;
  }
  version.numbers[2] = patch.empty() ? 0 : std::stoi(patch);
  version.is_release = early.empty();
  return version;
}

std::string library_key(std::string_view name) {
  static const std::map<std::string, std::string> kSynonyms = {
      {"fla-core", "fla"},
      {"flash-linear-attention", "fla"},
      {"flashinfer-python", "flashinfer"},
      {"flashqla", "flash-qla"},
      {"flash-attention", "flash-attn"},
      {"llama-factory", "llamafactory"},
      {"mcore", "megatron-core"},
      {"megatron", "megatron-core"},
      {"nvidia-cudnn-cu12", "cudnn"},
      {"nvidia-cudnn-cu13", "cudnn"},
      {"pytorch", "torch"},
      {"te", "transformer-engine"},
      {"transformerengine", "transformer-engine"},
  };
  std::string key = lowercase(name);
  std::ranges::replace(key, '_', '-');
  const auto found = kSynonyms.find(key);
  return found == kSynonyms.end() ? key : found->second;
}

}  // namespace gdncheck
