#include "kernels/common/cuda_check.hpp"
#include "kernels/common/cuda_steps.hpp"
#include "kernels/common/offsets_check.cuh"

namespace gdncheck::kernels::cuda {
namespace {

constexpr int most_offsets_per_block = 256;
constexpr int summed_columns = 32;
constexpr int summing_rows = 32;

__global__ void check_offsets_kernel(Packing packing, bool* malformed) {
  const bool bad = offsets_are_malformed(packing, nullptr);
  if (threadIdx.x == 0) *malformed = bad;
}

__global__ void sum_parts_kernel(const float* partials, std::int64_t parts, Sums first, Sums second) {
  const std::int64_t columns = first.columns + second.columns;
  __shared__ float subtotals[summing_rows][summed_columns];
  const std::int64_t column = std::int64_t{blockIdx.x} * summed_columns + threadIdx.x;
  float total = 0;
  if (column < columns) {
#pragma unroll 8
    for (std::int64_t part = threadIdx.y; part < parts; part += blockDim.y) {
      total += partials[part * columns + column];
    }
  }
  subtotals[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y != 0 || column >= columns) return;
  for (int row = 1; row < blockDim.y; ++row) total += subtotals[row][threadIdx.x];
  float* const sums = column < first.columns ? first.data : second.data;
  if (sums != nullptr) sums[column < first.columns ? column : column - first.columns] = total;
}

}  // namespace

const bool* flag_malformed_offsets(const Packing& packing, void* scratch, Stream stream) {
  if (packing.offsets == nullptr || packing.sequences <= most_offsets_per_block) return nullptr;
  auto* malformed = static_cast<bool*>(scratch);
  check_offsets_kernel<<<1, 1024, 0, stream>>>(packing, malformed);
  check_launch("check_offsets");
  return malformed;
}

void sum_parts(const float* partials, std::int64_t parts, Sums first, Sums second, Stream stream) {
  const std::int64_t columns = first.columns + second.columns;
  const int rows = parts > 512 ? summing_rows : 4;
  sum_parts_kernel<<<ceil_div(columns, summed_columns), dim3(summed_columns, rows), 0, stream>>>(
      partials, parts, first, second);
  check_launch("sum_parts");
}

}  // namespace gdncheck::kernels::cuda
