#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/silu.h>

#include <cmath>

#include "harness/faults/wrappers.hpp"

// Faults in which convention a weight, head or norm follows.
namespace gdncheck {
namespace {

using references::GatedNormArgs;

void tile_key_heads(DeltaRuleArgs& args) {
  const std::int64_t group = args.v.size(1) / args.k.size(1);
  args.q = args.q.repeat({1, group, 1});
  args.k = args.k.repeat({1, group, 1});
}

void uncentre_norms(Job& job) {
  job.ops.rms_norm = [inner = job.ops.rms_norm](const at::Tensor& x, const at::Tensor& weight,
                                                double epsilon) {
    return inner(x, widened(weight) - 1, epsilon);
  };
}

Change shift_gated_norm(double shift) {
  return [shift](Job& job) {
    job.ops.gated_norm = [shift, inner = job.ops.gated_norm](GatedNormArgs args) {
      args.weight = args.weight + shift;
      return inner(args);
    };
  };
}

void gate_before_norm(Job& job) {
  job.ops.gated_norm = [norm = job.ops.rms_norm](const GatedNormArgs& args) {
    return norm(widened(args.x) * at::silu(widened(args.gate)), widened(args.weight) - 1, args.epsilon);
  };
}

Change normalise_by(at::Tensor (*divisor)(const at::Tensor&)) {
  return before_delta_rule([divisor](DeltaRuleArgs& args) { unfuse_l2norm(args, divisor); });
}

at::Tensor length(const at::Tensor& x) {
  return at::linalg_vector_norm(x, 2, at::IntArrayRef{-1}, /*keepdim=*/true);
}

void normalise_keys_only(DeltaRuleArgs& args) {
  const at::Tensor raw = args.q;
  unfuse_l2norm(args, [](const at::Tensor& x) { return l2norm_divisor(x); });
  args.q = raw;
}

}  // namespace

std::vector<Injection> convention_injections() {
  const auto convolves = [](const Case& test) { return test.runs_conv(); };
  const auto has_layers = [](const Case& test) { return test.has_layers(); };
  return {
      {"head-order",
       [](const Case& test) {
         return has_grouped_heads(test) &&
                test.model.key_heads > std::int64_t{test.layout.tp} * test.layout.cp;
       },
       before_delta_rule(tile_key_heads)},
      {"swiglu-swapped", has_layers,
       misplace("linear_fc1.weight",
                [](references::Placement& placement, auto, auto&) {
                  std::swap(placement.pieces.front(), placement.pieces.back());
                })},
      {"norm-offset", has_layers, uncentre_norms},
      {"gated-norm-offset", has_gdn_mixer, shift_gated_norm(1), "1 too large"},
      {"gated-norm-offset", has_gdn_mixer, shift_gated_norm(-1), "1 too small"},
      {"gate-before-norm", has_gdn_mixer, gate_before_norm},
      {"conv-flipped", convolves, before_conv([](ConvArgs& args) { args.weight = args.weight.flip(1); })},
      {"conv-activation", [](const Case& test) { return test.runs_conv() && test.op.silu; },
       before_conv([](ConvArgs& args) { args.silu = false; })},
      {"l2norm-skipped", has_l2norm, before_delta_rule([](DeltaRuleArgs& args) { args.l2norm = false; }),
       "both"},
      {"l2norm-skipped", has_l2norm, before_delta_rule(normalise_keys_only), "q"},
      {"l2norm-epsilon", has_l2norm,
       normalise_by([](const at::Tensor& x) { return l2norm_divisor(x, 1e-5); }), "1e-5"},
      {"l2norm-epsilon", has_l2norm,
       normalise_by([](const at::Tensor& x) { return l2norm_divisor(x, 1e-12); }), "1e-12"},
      {"l2norm-epsilon", has_l2norm,
       normalise_by([](const at::Tensor& x) { return length(x).clamp_min(1e-12); }), "F.normalize"},
      {"l2norm-epsilon", has_l2norm, normalise_by([](const at::Tensor& x) { return length(x) + 1e-6; }),
       "outside the root"},
      {"query-scale", has_delta_rule, before_delta_rule([](DeltaRuleArgs& args) { args.scale = 1; }),
       "not applied"},
      {"query-scale", has_delta_rule,
       before_delta_rule([](DeltaRuleArgs& args) { args.scale *= args.scale; }), "applied twice"},
      {"query-scale", [](const Case& test) { return has_delta_rule(test) && test.op.scale; },
       before_delta_rule([](DeltaRuleArgs& args) { args.scale = 1 / std::sqrt(args.q.size(2)); }),
       "the argument is ignored"},
      {"query-scale",
       [](const Case& test) { return has_delta_rule(test) && test.model.key_dim != test.model.value_dim; },
       before_delta_rule([](DeltaRuleArgs& args) { args.scale = 1 / std::sqrt(args.v.size(2)); }),
       "by the value width"},
  };
}

}  // namespace gdncheck
