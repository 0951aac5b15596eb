#include <algorithm>

#include "kernels/common/cuda_steps.hpp"
#include "kernels/common/launch.cuh"
#include "kernels/common/offsets_check.cuh"
#include "kernels/conv/row_stream.hpp"
#include "kernels/conv/state_gradient.hpp"
#include "kernels/conv/step.hpp"
#include "kernels/conv/strip.hpp"
#include "kernels/conv/unit_heads.hpp"
#include "kernels/conv/validate.hpp"
#include "kernels/delta_rule/gates.hpp"

namespace gdncheck::kernels::cuda {
namespace {

constexpr int threads = conv_threads;
constexpr int resident_blocks = 8;  // on a multiprocessor
constexpr int most_rows = 256;
constexpr int backward_lanes = 4;
constexpr int channel_threads = 256;  // of the kernels that have a thread for each channel

/// The length at which the blocks make whole waves, within limits. Short strips reread more rows and leave
/// more partial sums; long ones balance worse.
int strip_rows(const ConvInputs& in, int lanes, int shortest, int longest) {
  const std::int64_t across = ceil_div(in.channels, threads * lanes);
  const std::int64_t wave = std::max<std::int64_t>(multiprocessor_count() * resident_blocks / across, 1);
  const std::int64_t strips = round_up(ceil_div(in.packing.tokens + 1, longest), wave);
  return std::max(static_cast<int>(ceil_div(in.packing.tokens, strips)), shortest);
}

int forward_strip_rows(const ConvInputs& in, int lanes) {
  return strip_rows(in, lanes, /*shortest=*/16, /*longest=*/32);
}

int backward_strip_rows(const ConvInputs& in) {
  return strip_rows(in, backward_lanes, /*shortest=*/29, most_rows);
}

template <class Element, int Lanes, int Count>
using StreamFor =
    std::conditional_t<Lanes == 1, RowStream<Element, Lanes, Count>, ReadAheadStream<Element, Lanes, Count>>;

/// Rounds the conv's result first, as happens between separate kernels. The whole warp must call this.
template <class Element, int Lanes>
__device__ __forceinline__ void write_unit_head(Element* target, const Floats<Lanes>& result) {
  Floats<Lanes> values = Pack<Element, Lanes>::rounded(result).floats();
  float squares = 0;
#pragma unroll
  for (const float value : values) squares += value * value;
#pragma unroll
  for (int distance = 1; distance < unit_head_size / Lanes; distance *= 2)
    squares += __shfl_xor_sync(~0U, squares, distance);
  const float factor = rsqrtf(squares + l2norm_epsilon);
#pragma unroll
  for (float& value : values) value *= factor;
  Pack<Half, Lanes>::write(reinterpret_cast<Half*>(target), values);
}

template <class Element, int Taps, int Lanes, class Results>
__global__ void __launch_bounds__(threads, Taps == 4 ? resident_blocks : 1)
    conv_kernel(const __grid_constant__ ConvInputs in, const __grid_constant__ Results results,
                int strip_rows, int blocks_across, const bool* malformed, float* partials) {
  constexpr bool backward = std::is_same_v<Results, ConvGradients>;
  follow_previous_kernel();
  const int channel = (blockIdx.x % blocks_across * threads + threadIdx.x) * Lanes;
  const std::int64_t index = blockIdx.x / blocks_across;
  const std::int64_t first = index * strip_rows;
  const auto rows = static_cast<int>(std::min<std::int64_t>(strip_rows, in.packing.tokens - first));

  // The first rows are on their way while the weights and offsets are read.
  ConvStrip<Element, Taps, Lanes> strip(in, min(channel, in.channels - Lanes), first, rows);
  auto stream = [&] {
    if constexpr (backward) {
      return strip.template backward_stream<StreamFor>(results.dy);
    } else {
      return strip.template forward_stream<StreamFor>();
    }
  }();
  strip.read_weights();
  __shared__ RowDepths<most_rows> depths;
  const bool refused = offsets_are_malformed(in.packing, malformed);
  if (!refused) depths.find(in.packing, first, rows, threadIdx.x, threads);
  __syncthreads();
  if (channel >= in.channels) return;

  if constexpr (backward) {
    float* const partial = partials + index * conv_partial_floats(in, results.d_bias != nullptr);
    refused ? strip.spoil(results, partial) : strip.backward(stream, depths, results, partial);
  } else if constexpr (std::is_same_v<Results, UnitHeadRows>) {
    const auto write = [](Element* target, const Floats<Lanes>& result) {
      write_unit_head<Element, Lanes>(target, result);
    };
    if (refused) return;  // the delta rule finds the same, and reads nothing
    channel < results.channels ? strip.forward(stream, depths, results.y, write)
                               : strip.forward(stream, depths, results.y);
  } else {
    refused ? strip.spoil(results) : strip.forward(stream, depths, results);
  }
}

__global__ void state_gradient_kernel(const __grid_constant__ ConvInputs in,
                                      const __grid_constant__ ConvGradients gradients,
                                      const bool* malformed) {
  follow_previous_kernel();
  const bool refused = offsets_are_malformed(in.packing, malformed);
  const int channel = blockIdx.y * channel_threads + threadIdx.x;
  if (channel >= in.channels) return;
  if (!refused) {
    write_state_gradient(in, gradients, blockIdx.x, channel);
    return;
  }
  const std::int64_t state = (std::int64_t{blockIdx.x} * in.channels + channel) * (in.width - 1);
  for (int place = 0; place < in.width - 1; ++place)
    store(gradients.d_initial_state, in.dtype, state + place, NAN);
}

__global__ void step_kernel(const __grid_constant__ ConvInputs in, const __grid_constant__ ConvStep step) {
  follow_previous_kernel();
  const int channel = blockIdx.y * channel_threads + threadIdx.x;
  if (channel < in.channels) step_channel(in, step, blockIdx.x, channel);
}

LaunchShape thread_per_channel(const ConvInputs& in, std::int64_t count) {
  return {dim3(count, ceil_div(in.channels, channel_threads)), channel_threads};
}

template <class Element, int Taps, int Lanes, class Results>
void launch_strips(const ConvInputs& in, const Results& results, int rows, const bool* malformed,
                   float* partials, Stream stream) {
  if (in.packing.tokens == 0) return;
  const auto across = static_cast<int>(ceil_div(in.channels, threads * Lanes));
  launch(conv_name, conv_kernel<Element, Taps, Lanes, Results>,
         {dim3(across * ceil_div(in.packing.tokens, rows)), threads}, stream, in, results, rows, across,
         malformed, partials);
}

template <class Element, int WideLanes, class Results, class... Rows>
void launch_widest(const ConvInputs& in, const Results& results, int rows, const bool* malformed,
                   float* partials, Stream stream, Rows... tensors) {
  const bool wide = in.width == 4 && in.channels % WideLanes == 0 &&
                    reinterpret_cast<std::uintptr_t>(in.weight) % 16 == 0 &&
                    (rows_are_aligned<Element>(tensors, WideLanes * sizeof(Element)) && ...);
  (wide ? launch_strips<Element, 4, WideLanes, Results>
        : launch_strips<Element, largest_conv_width, 1, Results>)(in, results, rows, malformed, partials,
                                                                  stream);
}

}  // namespace

std::size_t conv_forward_scratch(const ConvInputs& /*in*/) { return offsets_flag_bytes; }

std::size_t conv_backward_scratch(const ConvInputs& in) {
  const std::int64_t strips = in.channels > 0 ? ceil_div(in.packing.tokens, backward_strip_rows(in)) : 0;
  return offsets_flag_bytes + strips * conv_partial_floats(in, true) * sizeof(float);
}

void conv_forward(const ConvInputs& in, OutputRows y, void* scratch, Stream stream) {
  validate(in, y);
  require(scratch != nullptr, conv_name, "scratch is null");
  const bool* malformed = flag_malformed_offsets(in.packing, scratch, stream);
  with_element_type(in.dtype, [&]<class Element>(Element) {
    constexpr int lanes = 16 / sizeof(Element);
    launch_widest<Element, lanes>(in, y, forward_strip_rows(in, lanes), malformed, nullptr, stream, in.x, y);
  });
}

void conv_with_unit_heads(const ConvInputs& in, const UnitHeadRows& results, void* scratch, Stream stream) {
  constexpr int lanes = 8;
  const bool* malformed = flag_malformed_offsets(in.packing, scratch, stream);
  (in.dtype == DType::f16 ? launch_strips<Half, 4, lanes, UnitHeadRows>
                          : launch_strips<BFloat16, 4, lanes, UnitHeadRows>)(in, results,
                                                                             forward_strip_rows(in, lanes),
                                                                             malformed, nullptr, stream);
}

void conv_backward(const ConvInputs& in, const ConvGradients& gradients, void* scratch, Stream stream) {
  validate(in, gradients);
  require(scratch != nullptr, conv_name, "scratch is null");
  const bool* malformed = flag_malformed_offsets(in.packing, scratch, stream);
  if (gradients.d_initial_state != nullptr && in.packing.sequences > 0) {
    launch(conv_name, state_gradient_kernel, thread_per_channel(in, in.packing.sequences), stream, in,
           gradients, malformed);
  }
  const int rows = backward_strip_rows(in);
  float* const partials = floats_after_flag(scratch);
  with_element_type(in.dtype, [&]<class Element>(Element) {
    launch_widest<Element, backward_lanes>(in, gradients, rows, malformed, partials, stream, in.x,
                                           gradients.dy, gradients.dx);
  });
  const auto [d_weight, d_bias] = conv_sums(in, gradients);
  sum_parts(partials, ceil_div(in.packing.tokens, rows), d_weight, d_bias, stream);
}

void conv_step(const ConvInputs& in, const ConvStep& step, Stream stream) {
  validate(in, step);
  if (in.packing.tokens > 0)
    launch(conv_name, step_kernel, thread_per_channel(in, in.packing.tokens), stream, in, step);
}

}  // namespace gdncheck::kernels::cuda
