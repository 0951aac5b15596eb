#pragma once

#include <c10/core/Device.h>

#include "harness/scenario/case.hpp"

namespace gdncheck {

/// Throws BadInput at once if the case cannot possibly be judged in the device's memory.
void require_room(const Case& test, c10::Device device);

}  // namespace gdncheck
