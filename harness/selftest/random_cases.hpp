#pragma once

#include "harness/scenario/node.hpp"

namespace gdncheck {

/// A small valid scenario, the same for the same seed everywhere. Together they cover every level, and the
/// cases in which honest code is most easily mistaken for wrong: one-token batches, experts, frozen layers,
/// strong decay and state that flows into trailing padding.
Json random_scenario(std::uint64_t seed);

}  // namespace gdncheck
