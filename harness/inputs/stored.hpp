#pragma once

#include "harness/common/aten.hpp"
#include "harness/scenario/case.hpp"

namespace gdncheck {

/// Puts the tensors of the case's file in the place of those that were drawn. Throws BadInput if one does not
/// fit the case, or is not finite.
void replace_with_stored(const Case& test, NamedTensors& drawn);

}  // namespace gdncheck
