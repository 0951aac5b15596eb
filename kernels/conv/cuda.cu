#include <algorithm>

#include "kernels/common/cuda_check.hpp"
#include "kernels/common/cuda_steps.hpp"
#include "kernels/common/offsets_check.cuh"
#include "kernels/conv/step.hpp"
#include "kernels/conv/strip.hpp"
#include "kernels/conv/validate.hpp"

namespace gdncheck::kernels::cuda {
namespace {

constexpr int threads = conv_threads;
constexpr int wide_lanes = 4;

/// Long strips reread few rows and leave few partial sums; short ones fill the GPU on small inputs.
std::int64_t strip_rows(const ConvInputs& in, std::int64_t least_threads, std::int64_t longest) {
  return std::clamp<std::int64_t>(in.packing.tokens * in.channels / wide_lanes / least_threads / 4 * 4, 16,
                                  longest);
}

std::int64_t backward_strip_rows(const ConvInputs& in) { return strip_rows(in, 1 << 17, 256) - 1; }

__device__ __noinline__ void spoil_states(const ConvInputs& in, void* states, int channel, int lanes) {
  for (std::int64_t sequence = 0; sequence < in.packing.sequences; ++sequence) {
    for (int i = 0; i < lanes * (in.width - 1); ++i)
      store(states, in.dtype, (sequence * in.channels + channel) * (in.width - 1) + i, NAN);
  }
}

template <class Element, int Taps, int Lanes, class Results>
__global__ void __launch_bounds__(threads, Taps == 4 ? 4 : 1)
    conv_kernel(const __grid_constant__ ConvInputs in, const __grid_constant__ Results results, int rows,
                int blocks_across, const bool* malformed, float* partials) {
  const bool refused = offsets_are_malformed(in.packing, malformed);
  const int channel = (blockIdx.x % blocks_across * threads + threadIdx.x) * Lanes;
  if (channel >= in.channels) return;
  const std::int64_t index = blockIdx.x / blocks_across;
  const std::int64_t first = index * rows;
  const std::int64_t last = min(first + rows, in.packing.tokens);

  std::conditional_t<Lanes == 1, ConvStrip<Element, Taps, 1>,
                     ConvStrip<Element, Taps, Lanes, ReadAheadStream>>
      strip(in, channel);
  if constexpr (std::is_same_v<Results, ConvGradients>) {
    float* partial = partials + index * conv_partial_floats(in);
    if (refused) {
      strip.fill(first, last, results.dx, NAN);
      for (int i = 0; i < Lanes * (in.width + 1); ++i)
        partial[std::int64_t{channel} * (in.width + 1) + i] = NAN;
      if (index == 0 && results.d_initial_state != nullptr)
        spoil_states(in, results.d_initial_state, channel, Lanes);
    } else {
      strip.backward(first, last, results, partial);
    }
  } else if (refused) {
    strip.fill(first, last, results, NAN);
  } else {
    strip.forward(first, last, results);
  }
}

__global__ void step_kernel(const __grid_constant__ ConvInputs in, const __grid_constant__ ConvStep step) {
  const int channel = blockIdx.y * blockDim.x + threadIdx.x;
  if (channel < in.channels) step_channel(in, step, blockIdx.x, channel);
}

template <class Results, class... Rows>
void launch(const ConvInputs& in, const Results& results, std::int64_t rows, void* scratch, Stream stream,
            Rows... tensors) {
  if (in.packing.tokens == 0) return;
  const bool* malformed = flag_malformed_offsets(in.packing, scratch, stream);
  auto* partials = floats_after_flag(scratch);
  with_element_type(in.dtype, [&]<class Element>(Element) {
    const bool wide = in.width == 4 && in.channels % wide_lanes == 0 &&
                      (rows_are_aligned<Element>(tensors, wide_lanes * sizeof(Element)) && ...);
    const auto kernel = wide ? conv_kernel<Element, 4, wide_lanes, Results>
                             : conv_kernel<Element, largest_conv_width, 1, Results>;
    const std::int64_t across = ceil_div(in.channels, threads * (wide ? wide_lanes : 1));
    kernel<<<across * ceil_div(in.packing.tokens, rows), threads, 0, stream>>>(in, results, rows, across,
                                                                               malformed, partials);
  });
  check_launch(conv_name);
}

}  // namespace

std::size_t conv_forward_scratch(const ConvInputs& /*in*/) { return offsets_flag_bytes; }

std::size_t conv_backward_scratch(const ConvInputs& in) {
  const std::int64_t strips = ceil_div(in.packing.tokens, backward_strip_rows(in));
  return offsets_flag_bytes + strips * conv_partial_floats(in) * sizeof(float);
}

void conv_forward(const ConvInputs& in, OutputRows y, void* scratch, Stream stream) {
  validate(in, y);
  require(scratch != nullptr, conv_name, "scratch is null");
  launch(in, y, strip_rows(in, 1 << 18, 128), scratch, stream, in.x, y);
}

void conv_backward(const ConvInputs& in, const ConvGradients& gradients, void* scratch, Stream stream) {
  validate(in, gradients);
  require(scratch != nullptr, conv_name, "scratch is null");
  if (gradients.d_initial_state != nullptr) {  // no strip visits an empty sequence
    check(cudaMemsetAsync(gradients.d_initial_state, 0, conv_state_bytes(in), stream), conv_name);
  }
  const std::int64_t rows = backward_strip_rows(in);
  launch(in, gradients, rows, scratch, stream, in.x, gradients.dy, gradients.dx);
  const float* partials = floats_after_flag(scratch);
  sum_parts(partials, ceil_div(in.packing.tokens, rows),
            {gradients.d_weight, std::int64_t{in.channels} * in.width}, {gradients.d_bias, in.channels},
            stream);
}

void conv_step(const ConvInputs& in, const ConvStep& step, Stream stream) {
  validate(in, step);
  if (in.packing.tokens == 0) return;
  constexpr int step_threads = 512;
  step_kernel<<<dim3(in.packing.tokens, ceil_div(in.channels, step_threads)), step_threads, 0, stream>>>(
      in, step);
  check_launch(conv_name);
}

}  // namespace gdncheck::kernels::cuda
