#pragma once

#include "kernels/conv/conv.hpp"
#include "kernels/delta_rule/delta_rule.hpp"
#include "kernels/gated_norm/gated_norm.hpp"

// Conv, l2norm, gates, delta rule and gated norm in two passes over memory, for when no backward follows.
// The conv also applies l2norm, which leaves the delta rule time for the gated norm.
// Bad arguments throw std::invalid_argument.
namespace gdncheck::kernels {

/// The conv's channels are q, k and v side by side. What one part hands to the next is left unset: the
/// rule's q, k and v, and the norm's x.
struct MixerInputs {
  ConvInputs conv;
  DeltaRuleInputs rule;
  GatedNormInputs norm;
};

namespace cuda {

/// It needs a tensor-core path, l2norm of keys of 128, no initial state of the rule, a conv of width 4,
/// and alignment to 16 bytes.
bool fuses_mixer(DeltaRulePath path, const MixerInputs& in);

/// Bytes of GPU memory that the caller provides, uninitialised and aligned to 256 bytes.
std::size_t mixer_scratch(DeltaRulePath path, const MixerInputs& in);

/// Only enqueues work. `y` is shaped like z.
void mixer_forward(DeltaRulePath path, const MixerInputs& in, OutputRows y, void* scratch, Stream stream);

}  // namespace cuda
}  // namespace gdncheck::kernels
