#pragma once

#include "kernels/common/elements.hpp"
#include "kernels/common/packing.hpp"
#include "kernels/conv/conv.hpp"

namespace gdncheck::kernels {

/// One channel of one token of a decode step, on the CPU or the GPU.
GDNCHECK_PORTABLE void step_channel(const ConvInputs& in, const ConvStep& step, std::int64_t token,
                                    int channel) {
  const std::int64_t slot = slot_of(step.slots, token);
  if (slot < 0 || slot >= step.slots.count) {
    store(step.y, in.dtype, token, channel, slot < 0 ? 0.0F : NAN);
    return;
  }
  const std::int64_t state = (slot * in.channels + channel) * (in.width - 1);
  float sum = in.bias == nullptr ? 0.0F : load(in.bias, in.weight_dtype, channel);
  for (int tap = 0; tap < in.width; ++tap) {
    const float value =
        tap + 1 < in.width ? load(step.states, in.dtype, state + tap) : load(in.x, in.dtype, token, channel);
    sum += load(in.weight, in.weight_dtype, std::int64_t{channel} * in.width + tap) * value;
    if (tap > 0) store(step.states, in.dtype, state + tap - 1, value);
  }
  store(step.y, in.dtype, token, channel, in.silu ? silu(sum) : sum);
}

}  // namespace gdncheck::kernels
