#include "kernels/mixer/mixer.hpp"

#include <array>
#include <cmath>

#include "kernels/benchmarks/bench.hpp"

// Names are mixer/forward/PATH/HEADS/BATCH. The decay is mixed.
#ifdef GDNCHECK_CUDA
namespace gdncheck::kernels::benchmarks {
namespace {

void time_mixer(Bench& bench, cuda::DeltaRulePath path, const Shape& shape) {
  const std::int64_t tokens = shape.tokens();
  const std::int64_t channels = 2 * shape.key_width() + shape.value_width();
  const Packing packing = bench.packing(shape);
  const auto log_rate = [](float /*sample*/, std::int64_t head) {
    return std::log(std::array{1e-3F, 3e-2F, 1.0F, 0.1F}[head % 4]);
  };
  const MixerInputs in{
      .conv = {.packing = packing,
               .channels = static_cast<int>(channels),
               .x = bench.input(tokens, channels),
               .weight = bench.input(channels, 4, DType::f32).data},
      .rule = {.packing = packing,
               .key_heads = shape.key_heads,
               .value_heads = shape.value_heads,
               .key_dim = head_dim,
               .value_dim = head_dim,
               .l2norm = true,
               .g = bench.input(tokens, shape.value_heads, DType::f32),
               .beta = bench.input(tokens, shape.value_heads, DType::f32),
               .a_log =
                   static_cast<const float*>(bench.input(1, shape.value_heads, DType::f32, log_rate).data),
               .dt_bias = static_cast<const float*>(bench.input(1, shape.value_heads, DType::f32).data),
               .beta_is_logit = true},
      .norm = {.tokens = tokens,
               .heads = shape.value_heads,
               .dim = head_dim,
               .z = bench.input(tokens, shape.value_width()),
               .weight = bench.input(1, head_dim, DType::f32).data}};
  const OutputRows y = bench.output(tokens, shape.value_width());
  void* const scratch = bench.memory(cuda::mixer_scratch(path, in));
  bench.time(tokens * (2 * channels + 4 * shape.value_width() + 8L * shape.value_heads),
             [&](Stream stream) { cuda::mixer_forward(path, in, y, scratch, stream); });
}

[[maybe_unused]] const bool registered = [] {
  for (const Shape& shape : shapes()) {
    for (const auto path : {cuda::DeltaRulePath::hopper, cuda::DeltaRulePath::mma}) {
      add({"mixer", "forward", std::string(cuda::name(path)), shape.name}, /*gpu=*/true,
          [path, &shape](Bench& bench) { time_mixer(bench, path, shape); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace gdncheck::kernels::benchmarks
#endif
