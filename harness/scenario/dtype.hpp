#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace gdncheck {

enum class Dtype : std::uint8_t { bf16, fp16, fp32 };

inline constexpr std::array<std::string_view, 3> kDtypeNames = {"bf16", "fp16", "fp32"};

inline std::string_view name(Dtype dtype) { return kDtypeNames.at(static_cast<std::size_t>(dtype)); }

}  // namespace gdncheck
