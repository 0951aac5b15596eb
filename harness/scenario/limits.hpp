#pragma once

#include <cstdint>

// Input past these is refused before anything is allocated for it.
namespace gdncheck::limits {

inline constexpr std::uintmax_t kScenarioBytes = 64 << 20;
inline constexpr int kNesting = 32;
inline constexpr std::int64_t kTokens = 1 << 24;
inline constexpr std::int64_t kSegments = 1 << 20;
inline constexpr std::size_t kCasesPerScenario = 10'000;
inline constexpr std::size_t kNameBytes = 200;
inline constexpr std::int64_t kLayers = 1024;
inline constexpr std::int64_t kModelDimension = 1 << 20;
inline constexpr std::int64_t kRanks = 64;
inline constexpr std::int64_t kMaskedTokens = 1 << 14;  // a mask has this many squared entries

}  // namespace gdncheck::limits
