#include "harness/measure/reduce.hpp"

#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>
#include <numeric>

namespace gdncheck {
namespace {

constexpr std::int64_t kSlabElements = 1 << 25;
constexpr std::int64_t kRowBlocks = 64;
constexpr std::int64_t kColumnBlocks = 8;
constexpr std::int64_t kLeastColumns = 16;  // in a block

std::int64_t head_count(const Role& role, const at::Tensor& tensor) {
  if (role.has_heads) return tensor.size(1);
  const std::int64_t columns = tensor.numel() / tensor.size(0);
  const bool is_wide = columns >= kColumnBlocks * kLeastColumns;
  return role.rows == Rows::other && is_wide ? std::gcd(columns, kColumnBlocks) : 1;
}

Cells in_row_blocks(const Cells& fine) {
  const std::int64_t height = (fine.rows + kRowBlocks - 1) / kRowBlocks;
  Cells blocks{.rows = (fine.rows + height - 1) / height, .heads = fine.heads};
  blocks.values.resize(blocks.rows * blocks.heads);
  for (std::int64_t row = 0; row < fine.rows; ++row) {
    const auto rows_in_block = static_cast<double>(std::min(height, fine.rows - row / height * height));
    for (std::int64_t head = 0; head < fine.heads; ++head) {
      blocks.values[row / height * fine.heads + head] += fine.at(row, head) / rows_in_block;
    }
  }
  return blocks;
}

}  // namespace

Cells mean_squares(const Role& role, const at::Tensor& tensor, const at::Tensor& minus) {
  Cells cells{.rows = tensor.size(0), .heads = head_count(role, tensor)};
  const std::int64_t width = tensor.numel() / (cells.rows * cells.heads);
  const std::int64_t slab = std::max<std::int64_t>(1, kSlabElements / (cells.heads * width));
  std::vector<at::Tensor> norms;
  for (std::int64_t row = 0; row < cells.rows; row += slab) {
    at::Tensor part =
        tensor.slice(0, row, row + slab).to((minus.defined() ? minus : tensor).device(), at::kFloat);
    if (minus.defined()) part = part - minus.slice(0, row, row + slab).to(at::kFloat);
    norms.push_back(at::linalg_vector_norm(part.reshape({-1, width}), 2, at::IntArrayRef{1}));
  }
  cells.values = to_doubles(norms.size() == 1 ? norms.front() : at::cat(norms));
  for (double& value : cells.values) value *= value / static_cast<double>(width);
  return role.rows == Rows::other ? in_row_blocks(cells) : cells;
}

}  // namespace gdncheck
