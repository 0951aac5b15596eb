#include "references/model/mixer.hpp"

#include <cmath>

namespace gdncheck::references {

at::Tensor gdn_mixer(const MixerArgs& args, const Ops& ops, const StageTap& tap) {
  const auto stage = [&tap](std::string_view name, const at::Tensor& x) { return tap ? tap(name, x) : x; };
  const std::int64_t value_dim = args.z.size(2);
  const std::int64_t values = args.z.size(1) * value_dim;
  const std::int64_t keys = (args.qkv.size(1) - values) / 2;

  const auto qkv = ops.conv({.x = args.qkv,
                             .weight = args.conv_weight,
                             .offsets = args.conv_offsets.empty() ? args.offsets : args.conv_offsets})
                       .split_with_sizes({keys, keys, values}, 1);
  const DeltaRuleResult rule = ops.delta_rule({.q = stage("conv.q", qkv[0].unflatten(1, {-1, args.key_dim})),
                                               .k = stage("conv.k", qkv[1].unflatten(1, {-1, args.key_dim})),
                                               .v = stage("conv.v", qkv[2].unflatten(1, {-1, value_dim})),
                                               .g = args.a,
                                               .beta = args.b,
                                               .a_log = args.a_log,
                                               .dt_bias = args.dt_bias,
                                               .offsets = args.offsets,
                                               .scale = 1 / std::sqrt(args.key_dim),
                                               .l2norm = true,
                                               .beta_is_logit = true});
  return stage("gated_norm",
               ops.gated_norm({stage("delta_rule", rule.o), args.z, args.norm_weight, args.epsilon}));
}

}  // namespace gdncheck::references
