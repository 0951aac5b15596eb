#include "references/precision.hpp"

#include <cmath>

#include "references/aten.hpp"
#include "references/autograd.hpp"
#include "references/random.hpp"

namespace gdncheck::references {

Precision Precision::rounded(at::ScalarType dtype, std::uint64_t seed) {
  Precision precision;
  precision.storage_ = at::kFloat;
  precision.grid_ = dtype;
  // Within a factor of sqrt(2) of 1, so that the type's range barely moves.
  if (seed != 0) precision.grid_scale_ = std::exp2(Random(seed, "grid").fraction(0) - 0.5);
  return precision;
}

Precision Precision::native(at::ScalarType dtype) {
  Precision precision;
  precision.storage_ = dtype;
  precision.grid_ = dtype;
  return precision;
}

at::Tensor Precision::store(const at::Tensor& x) const {
  if (grid_ == storage_ && grid_scale_ == 1) return x.to(storage_);
  const auto rounding = [*this](const at::Tensor& value) { return round(value); };
  return apply_with_backward(widen(x), rounding, rounding);
}

at::Tensor Precision::round(const at::Tensor& x) const {
  if (grid_scale_ == 1) return widen(x.to(grid_));
  return widen((widen(x) * grid_scale_).to(grid_)).div_(grid_scale_);
}

}  // namespace gdncheck::references
