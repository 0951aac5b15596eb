// The oracle's delta rule, forward and backward. references/huggingface/time_delta_rule.py is its baseline.
#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include "references/allocator.hpp"
#include "references/ops/delta_rule.hpp"
#include "references/random.hpp"

namespace gdncheck::references {
namespace {

/// 32 heads of 128 on sequences of 1359, 1289, 1279 and 127 tokens and 114 of one, repeated.
void oracle(benchmark::State& state) {
  keep_freed_memory();
  DeltaRuleArgs args{.offsets = {0}, .scale = 0.088, .l2norm = true};
  for (std::int64_t repeat = 0; repeat < state.range(0); ++repeat) {
    for (const int length : {1359, 1289, 1279, 127}) args.offsets.push_back(args.offsets.back() + length);
    for (int i = 0; i < 114; ++i) args.offsets.push_back(args.offsets.back() + 1);
  }
  const std::int64_t tokens = args.offsets.back();
  const auto normal = [&](const char* name) {
    return Random(0, name).normal({tokens, 32, 128}, 1, at::kBFloat16);
  };
  args.q = normal("q");
  args.k = normal("k");
  args.v = normal("v");
  args.g = Random(0, "g").uniform({tokens, 32}, -0.2, 0);
  args.beta = Random(0, "beta").uniform({tokens, 32}, 0, 1);
  const at::Tensor d_o = normal("d_o");
  while (state.KeepRunning()) benchmark::DoNotOptimize(differentiate_delta_rule(args, d_o, {}, {}));

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["peak_GB"] = static_cast<double>(usage.ru_maxrss) / 1e6;
}

BENCHMARK(oracle)
    ->Arg(1)
    ->Arg(10)
    ->Iterations(2)
    ->Unit(benchmark::kSecond)
    ->UseRealTime()
    ->MeasureProcessCPUTime();

}  // namespace
}  // namespace gdncheck::references
