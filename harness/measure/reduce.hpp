#pragma once

#include "harness/levels/roles.hpp"
#include "harness/measure/cells.hpp"

namespace gdncheck {

/// The cells of `tensor`, less `minus` if that is defined. Works on `minus`'s device, in bounded memory.
Cells mean_squares(const Role& role, const at::Tensor& tensor, const at::Tensor& minus = {});

}  // namespace gdncheck
