#include "kernels/common/cpu.hpp"

#include <algorithm>
#include <vector>

#include "kernels/conv/step.hpp"
#include "kernels/conv/strip.hpp"
#include "kernels/conv/validate.hpp"

namespace gdncheck::kernels::cpu {
namespace {

constexpr std::int64_t strip_rows = 64;
constexpr int lanes = 32;

/// Calls `run(strip)` across all channels.
template <class Run>
void for_strips(const ConvInputs& in, Run run) {
  with_element_type(in.dtype, [&]<class Element>(Element) {
    int channel = 0;
    for (; in.width == 4 && channel + lanes <= in.channels; channel += lanes) {
      run(ConvStrip<Element, 4, lanes>(in, channel));
    }
    for (; channel < in.channels; ++channel) run(ConvStrip<Element, largest_conv_width, 1>(in, channel));
  });
}

GDNCHECK_VECTORISED void forward_rows(const ConvInputs& in, std::int64_t first, OutputRows y) {
  for_strips(in,
             [&](auto strip) { strip.forward(first, std::min(first + strip_rows, in.packing.tokens), y); });
}

GDNCHECK_VECTORISED void backward_rows(const ConvInputs& in, std::int64_t first,
                                       const ConvGradients& gradients, float* partial) {
  const std::int64_t last = std::min(first + strip_rows, in.packing.tokens);
  for_strips(in, [&](auto strip) { strip.backward(first, last, gradients, partial); });
}

}  // namespace

void conv_forward(const ConvInputs& in, OutputRows y) {
  validate(in, y);
  validate_offsets(conv_name, in.packing);
  parallel_for(ceil_div(in.packing.tokens, strip_rows),
               [&](std::int64_t strip, int) { forward_rows(in, strip * strip_rows, y); });
}

void conv_backward(const ConvInputs& in, const ConvGradients& gradients) {
  validate(in, gradients);
  validate_offsets(conv_name, in.packing);
  if (gradients.d_initial_state != nullptr) {
    std::memset(gradients.d_initial_state, 0, conv_state_bytes(in));  // no strip visits an empty sequence
  }
  const std::int64_t strips = ceil_div(in.packing.tokens, strip_rows);
  const std::int64_t stride = conv_partial_floats(in);
  std::vector<float> partials(std::max<std::int64_t>(strips, 1) * stride);
  parallel_for(strips, [&](std::int64_t strip, int) {
    backward_rows(in, strip * strip_rows, gradients, &partials[strip * stride]);
  });
  sum_parts(partials.data(), strips, {gradients.d_weight, stride - in.channels},
            {gradients.d_bias, in.channels});
}

void conv_step(const ConvInputs& in, const ConvStep& step) {
  validate(in, step);
  validate_slots(conv_name, in.packing.tokens, step.slots);
  parallel_for(in.packing.tokens, [&](std::int64_t token, int) {
    for (int channel = 0; channel < in.channels; ++channel) step_channel(in, step, token, channel);
  });
}

}  // namespace gdncheck::kernels::cpu
