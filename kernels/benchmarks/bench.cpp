#include "kernels/benchmarks/bench.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>

#include "kernels/common/elements.hpp"
#include "kernels/common/packing.hpp"

#ifdef GDNCHECK_CUDA
#include "kernels/common/cuda_check.hpp"
#endif

namespace gdncheck::kernels::benchmarks {
namespace {

using Lengths = std::vector<int>;

Lengths log_normal_lengths(int total) {
  std::mt19937 engine(1);
  std::lognormal_distribution<> distribution(5.6, 1);
  Lengths lengths;
  for (; total > 0; total -= lengths.back())
    lengths.push_back(std::clamp(static_cast<int>(distribution(engine)), 1, total));
  return lengths;
}

const std::vector<float>& normal_samples() {
  static const std::vector<float> samples = [] {
    std::mt19937 engine(2);
    std::normal_distribution<float> distribution;
    std::vector<float> drawn(1 << 19);
    for (float& sample : drawn) sample = distribution(engine);
    return drawn;
  }();
  return samples;
}

#ifdef GDNCHECK_CUDA
void time_graph(benchmark::State& state, const std::function<void(Stream)>& launch) {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  std::array<cudaEvent_t, 2> events{};
  cuda::check(cudaDeviceSynchronize(), "the set-up");
  cuda::check(cudaStreamCreate(&stream), "cudaStreamCreate");
  for (cudaEvent_t& event : events) cuda::check(cudaEventCreate(&event), "cudaEventCreate");
  cuda::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "capture");
  launch(stream);
  cuda::check(cudaStreamEndCapture(stream, &graph), "capture");
  cuda::check(cudaGraphInstantiate(&runnable, graph), "cudaGraphInstantiate");
  for ([[maybe_unused]] auto iteration : state) {
    cudaGraphLaunch(runnable, stream);  // warms up, and keeps the GPU busy while the timed launch is queued
    cudaEventRecord(events[0], stream);
    cudaGraphLaunch(runnable, stream);
    cudaEventRecord(events[1], stream);
    cuda::check(cudaStreamSynchronize(stream), "the kernels");
    float milliseconds = 0;
    cudaEventElapsedTime(&milliseconds, events[0], events[1]);
    state.SetIterationTime(milliseconds / 1e3);
  }
  for (cudaEvent_t event : events) cudaEventDestroy(event);
  cudaGraphExecDestroy(runnable);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}
#endif

}  // namespace

const std::vector<Shape>& shapes() {
  static const std::vector<Shape> all = [] {
    Lengths ragged{1359, 1289, 1279, 127};
    ragged.resize(118, 1);
    const std::vector<std::pair<std::string, Lengths>> batches{{"1x512", {512}},
                                                               {"1x8192", {8192}},
                                                               {"1x32768", {32768}},
                                                               {"8x4096", Lengths(8, 4096)},
                                                               {"lognormal", log_normal_lengths(32768)},
                                                               {"ragged", ragged},
                                                               {"2048x8", Lengths(2048, 8)}};
    std::vector<Shape> list;
    for (const auto& [keys, values] : {std::pair{16, 16}, {16, 32}, {16, 64}, {8, 16}, {2, 8}}) {
      for (const auto& [name, lengths] : batches) {
        list.push_back({fmt::format("{}x{}/{}", keys, values, name), keys, values, {0}});
        for (const int length : lengths) list.back().offsets.push_back(list.back().offsets.back() + length);
      }
    }
    return list;
  }();
  return all;
}

void* Bench::memory(std::size_t bytes) {
#ifdef GDNCHECK_CUDA
  if (gpu_) {
    void* block = nullptr;
    cuda::check(cudaMalloc(&block, std::max<std::size_t>(bytes, 1)), "cudaMalloc");
    return owned_.emplace_back(block, cudaFree).get();
  }
#endif
  const auto block = std::make_shared<std::vector<std::byte>>(bytes);
  owned_.push_back(block);
  return block->data();
}

void Bench::copy(void* target, const void* source, std::size_t bytes) const {
  if (!gpu_) std::memcpy(target, source, bytes);
#ifdef GDNCHECK_CUDA
  if (gpu_) cuda::check(cudaMemcpy(target, source, bytes, cudaMemcpyDefault), "cudaMemcpy");
#endif
}

Packing Bench::packing(const Shape& shape) {
  const std::size_t bytes = shape.offsets.size() * sizeof(std::int32_t);
  void* const offsets = memory(bytes);
  copy(offsets, shape.offsets.data(), bytes);
  return {shape.tokens(), std::ssize(shape.offsets) - 1, offsets};
}

InputRows Bench::input(std::int64_t rows, std::int64_t width, DType dtype,
                       const std::function<float(float, std::int64_t)>& transform) {
  // Drawing every value would take longer than the benchmark, so a block is repeated. Its length is odd, so
  // that rows still differ; a transform needs whole rows.
  const std::vector<float>& samples = normal_samples();
  const std::int64_t period = transform ? 4099 * width : std::ssize(samples) - 1;
  const std::int64_t count = std::min(rows * width, period);
  std::vector<std::byte> block(count * size_of(dtype));
  for (std::int64_t i = 0; i < count; ++i) {
    const float sample = samples[(i + owned_.size() * 7919) % samples.size()];
    store(block.data(), dtype, i, transform ? transform(sample, i % width) : sample);
  }
  const std::size_t total = rows * width * size_of(dtype);
  auto* const start = static_cast<std::byte*>(memory(total));
  copy(start, block.data(), block.size());
  for (std::size_t done = block.size(); done < total; done *= 2)
    copy(start + done, start, std::min(done, total - done));
  return {start, width};
}

OutputRows Bench::output(std::int64_t rows, std::int64_t width, DType dtype) {
  return {memory(rows * width * size_of(dtype)), width};
}

void Bench::time(std::int64_t least_bytes, const std::function<void(Stream)>& launch) {
  if (gpu_) {
#ifdef GDNCHECK_CUDA
    time_graph(state_, launch);
#endif
  } else {
    for ([[maybe_unused]] auto iteration : state_) {
      const auto start = std::chrono::steady_clock::now();
      launch(nullptr);
      state_.SetIterationTime(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  state_.counters["bytes"] = {static_cast<double>(least_bytes),
                              benchmark::Counter::kIsIterationInvariantRate};
}

void add(const std::vector<std::string>& parts, bool gpu, const std::function<void(Bench&)>& run) {
  if (gpu && !built_with_cuda) return;
  const std::string name = fmt::format("{}", fmt::join(parts, "/"));
  const auto body = [=](benchmark::State& state) {
    try {
      Bench bench(state, gpu);
      run(bench);
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->UseManualTime()
      ->Iterations(gpu ? 5 : 3)
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace gdncheck::kernels::benchmarks
