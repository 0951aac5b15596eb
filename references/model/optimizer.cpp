#include "references/model/optimizer.hpp"

#include <algorithm>

#include "references/aten.hpp"

namespace gdncheck::references {

at::Tensor AdamW::step(const at::Tensor& weight, const at::Tensor& gradient, double global_norm) const {
  const at::Tensor clipped = gradient * (largest_norm / std::max(global_norm, largest_norm));
  const at::Tensor root = clipped.square().mul_(1 - beta2).add_(beta2 / parameters).sqrt_().add_(epsilon);
  return (weight * (1 - learning_rate * weight_decay)).addcdiv_(clipped, root, -learning_rate * (1 - beta1));
}

double sum_of_squares(const at::Tensor& x) {
  constexpr std::int64_t kPiece = 1 << 24;
  const at::Tensor total = at::zeros({}, x.options().dtype(at::kDouble));
  for (const at::Tensor& piece : x.flatten().split(kPiece)) total.add_(piece.to(at::kDouble).square().sum());
  return total.item<double>();
}

}  // namespace gdncheck::references
