#pragma once

#include <array>
#include <string_view>

// After "cpu+", FAULT=VARIANT picks one way of committing a fault.
namespace gdncheck {

/// Whether some injection goes by this FAULT or FAULT=VARIANT.
bool is_injectable(std::string_view name);

/// The variants of "gradient-probe", by which selftest measures how small an error the checks can see.
inline constexpr auto kProbePercents =
    std::to_array<std::string_view>({"100", "50", "30", "20", "15", "10", "7", "5", "3", "2", "1", "0.3",
                                     "0.1", "0.03", "0.01", "0.003", "0.001"});

}  // namespace gdncheck
