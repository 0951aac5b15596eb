#include "kernels/common/pack.hpp"
#include "kernels/conv/unit_heads.hpp"
#include "kernels/conv/validate.hpp"
#include "kernels/delta_rule/chunked/chunked.hpp"
#include "kernels/delta_rule/chunked/workspace.hpp"
#include "kernels/delta_rule/validate.hpp"
#include "kernels/gated_norm/validate.hpp"
#include "kernels/mixer/mixer.hpp"

namespace gdncheck::kernels::cuda {
namespace {

constexpr const char* op = "mixer";

struct Scratch {
  std::uint16_t* mixed;
  void* conv;
  void* rule;
};

Scratch place_scratch(chunked::Arena& arena, DeltaRulePath path, const MixerInputs& in) {
  const auto bytes = [&](std::size_t count) { return arena.take<char>(static_cast<std::int64_t>(count)); };
  return {arena.take<std::uint16_t>(in.conv.packing.tokens * in.conv.channels),
          bytes(conv_forward_scratch(in.conv)), bytes(delta_rule_memory(path, in.rule).forward_scratch)};
}

template <class Data>
bool aligned(TokenRows<Data> rows) {
  return rows_are_aligned<Half>(rows, 16) && rows.stride < 1 << 28;
}

bool parts_fit(const MixerInputs& in) {
  const auto& [conv, rule, norm] = in;
  return conv.channels == 2 * rule.key_heads * rule.key_dim + rule.value_heads * rule.value_dim &&
         norm.heads == rule.value_heads && norm.dim == rule.value_dim && conv.dtype == rule.dtype &&
         norm.dtype == rule.dtype && conv.packing.tokens == rule.packing.tokens &&
         norm.tokens == rule.packing.tokens;
}

}  // namespace

bool fuses_mixer(DeltaRulePath path, const MixerInputs& in) {
  return path != DeltaRulePath::general && supports(path, in.rule) && in.rule.l2norm &&
         in.rule.initial_state == nullptr && in.rule.key_dim == unit_head_size && in.conv.width == 4 &&
         aligned(in.conv.x) && aligned(in.norm.z) && aligned(InputRows{in.conv.weight}) &&
         aligned(InputRows{in.norm.weight});
}

std::size_t mixer_scratch(DeltaRulePath path, const MixerInputs& in) {
  chunked::Arena arena;
  place_scratch(arena, path, in);
  return arena.used();
}

void mixer_forward(DeltaRulePath path, const MixerInputs& in, OutputRows y, void* scratch, Stream stream) {
  require(parts_fit(in), op, "the sizes or types of the conv, the delta rule and the norm do not match");
  require(fuses_mixer(path, in) && aligned(y), op, "the ", name(path), " path cannot fuse these inputs");
  require(scratch != nullptr, op, "scratch is null");
  chunked::Arena arena(scratch);
  const Scratch parts = place_scratch(arena, path, in);
  const int key_channels = in.rule.key_heads * in.rule.key_dim;
  const UnitHeadRows mixed{{parts.mixed, in.conv.channels}, 2 * key_channels};
  DeltaRuleInputs rule = in.rule;
  rule.q = {parts.mixed, in.conv.channels};
  rule.k = {parts.mixed + key_channels, in.conv.channels};
  rule.v = {parts.mixed + mixed.channels, in.conv.channels};
  GatedNormInputs norm = in.norm;
  norm.x = rule.v;
  validate(in.conv, mixed.y);
  validate(rule, DeltaRuleOutputs{y});
  validate(norm, y);
  conv_with_unit_heads(in.conv, mixed, parts.conv, stream);
  chunked::forward_in_mixer(rule, norm, y, {.path = path, .scratch = parts.rule, .stream = stream});
}

}  // namespace gdncheck::kernels::cuda
