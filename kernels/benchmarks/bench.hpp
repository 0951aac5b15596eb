#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/common/types.hpp"

namespace gdncheck::kernels::benchmarks {

inline constexpr int head_dim = 128;

struct Shape {
  std::string name;  // KEY_HEADSxVALUE_HEADS/BATCH
  int key_heads = 0;
  int value_heads = 0;
  std::vector<std::int32_t> offsets;

  [[nodiscard]] std::int64_t tokens() const { return offsets.back(); }
  [[nodiscard]] std::int64_t key_width() const { return std::int64_t{key_heads} * head_dim; }
  [[nodiscard]] std::int64_t value_width() const { return std::int64_t{value_heads} * head_dim; }
};

/// Every pairing of head counts and batches.
const std::vector<Shape>& shapes();

/// One benchmark's memory and clock, on the CPU or the GPU.
class Bench {
 public:
  Bench(benchmark::State& state, bool gpu) : state_(state), gpu_(gpu) {}

  [[nodiscard]] bool on_gpu() const { return gpu_; }
  void* memory(std::size_t bytes);
  Packing packing(const Shape& shape);
  /// Holds `transform(a normal sample, column)`.
  InputRows input(std::int64_t rows, std::int64_t width, DType dtype = DType::bf16,
                  const std::function<float(float, std::int64_t)>& transform = {});
  OutputRows output(std::int64_t rows, std::int64_t width, DType dtype = DType::bf16);

  /// Times `launch`, on the GPU as a CUDA graph. `least_bytes` is what it cannot avoid reading and writing.
  void time(std::int64_t least_bytes, const std::function<void(Stream)>& launch);

 private:
  void copy(void* target, const void* source, std::size_t bytes) const;

  benchmark::State& state_;
  bool gpu_;
  std::vector<std::shared_ptr<void>> owned_;
};

/// Registers a benchmark, whose name is `parts` with slashes between.
/// One that throws is reported as an error, and the rest go on.
void add(const std::vector<std::string>& parts, bool gpu, const std::function<void(Bench&)>& run);

}  // namespace gdncheck::kernels::benchmarks
