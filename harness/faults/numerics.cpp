#include <ATen/ops/empty_like.h>

#include <atomic>

#include "harness/faults/variants.hpp"
#include "harness/faults/wrappers.hpp"
#include "references/model/parameters.hpp"

// Faults of precision, of the backward pass alone, and of the machine.
namespace gdncheck {
namespace {

Change round_inputs(at::ScalarType dtype) {
  return before_delta_rule([dtype](DeltaRuleArgs& args) {
    for (at::Tensor* x : {&args.q, &args.k, &args.v})
      *x = *x + (x->to(dtype).to(x->scalar_type()) - *x).detach();
  });
}

/// One token's output is lost, a different one in each call.
DeltaRuleResult lose_a_race(const DeltaRuleArgs& args, const DeltaRule& inner) {
  static std::atomic<std::int64_t> calls = 0;
  DeltaRuleResult result = inner(args);
  RowMask lost(result.o.size(0));
  lost[calls++ * 7 % std::ssize(lost)] = true;
  result.o = result.o.masked_fill(mask_tensor(lost, result.o), 0);
  return result;
}

/// Accumulates into an output that was never cleared.
DeltaRuleResult add_to_garbage(const DeltaRuleArgs& args, const DeltaRule& inner) {
  DeltaRuleResult result = inner(args);
  result.o = result.o + at::empty_like(result.o);
  return result;
}

/// Value heads' gradients reach their key head in these shares.
Change weigh_group_gradients(double (*share)(std::int64_t member, std::int64_t group)) {
  return before_delta_rule([share](DeltaRuleArgs& args) {
    const std::int64_t group = args.v.size(1) / args.k.size(1);
    for (at::Tensor* x : {&args.q, &args.k}) {
      *x = with_gradient(x->repeat_interleave(group, 1), [=](const at::Tensor& gradient) {
        at::Tensor weighed = gradient.clone();
        for (std::int64_t head = 0; head < gradient.size(1); ++head)
          weighed.select(1, head).mul_(share(head % group, group));
        return weighed;
      });
    }
  });
}

/// Not a fault of the catalogue but a measuring stick: the middle layer's dv is too large by this many
/// percent.
Injection gradient_probe(std::string_view percent) {
  const double factor = 1 + std::stod(std::string(percent)) / 100;
  const auto apply = [factor](Job& job) {
    const references::ModelConfig& model = job.test.model;
    // An op is not told its layer, but A_log gives it away.
    const at::Tensor a_log =
        job.inputs.weights.at(references::layer_prefix(model, model.layers() / 2) + "linear_attn.A_log");
    before_delta_rule([=](DeltaRuleArgs& args) {
      if (args.a_log.equal(a_log))
        args.v = with_gradient(args.v, [=](const at::Tensor& dv) { return dv * factor; });
    })(job);
  };
  const auto applies = [](const Case& test) {
    return test.has_layers() && test.layout.ranks() == 1 &&
           test.model.layer_types[test.model.layers() / 2] == references::LayerType::linear_attention;
  };
  return {"gradient-probe", applies, apply, percent, /*is_reproducible=*/false};
}

}  // namespace

std::vector<Injection> numeric_injections() {
  const auto is_fp32 = [](const Case& test) {
    return test.level == Level::delta_rule && test.dtype == Dtype::fp32;
  };
  const auto learns_grouped = [](const Case& test) { return has_grouped_heads(test) && test.backward; };
  std::vector<Injection> all = {
      {"reduced-precision", is_fp32, round_inputs(at::kBFloat16), "bf16"},
      {"reduced-precision", is_fp32, round_inputs(at::kHalf), "fp16"},
      {.fault = "nondeterminism",
       .applies = has_delta_rule,
       .apply = around_delta_rule(lose_a_race),
       .is_reproducible = false},
      {.fault = "uninitialised-read",
       .applies = has_delta_rule,
       .apply = around_delta_rule(add_to_garbage),
       .is_reproducible = false},
      {"group-gradient-unsummed", learns_grouped,
       weigh_group_gradients([](std::int64_t member, std::int64_t) { return member == 0 ? 1.0 : 0.0; }),
       "only the first counts"},
      {"group-gradient-unsummed", learns_grouped,
       weigh_group_gradients([](std::int64_t, std::int64_t group) { return 1 / static_cast<double>(group); }),
       "averaged"},
      {"l2norm-gradient", [](const Case& test) { return has_l2norm(test) && test.backward; },
       before_delta_rule([](DeltaRuleArgs& args) {
         unfuse_l2norm(args, [](const at::Tensor& x) { return l2norm_divisor(x).detach(); });
       })},
  };
  for (const std::string_view percent : kProbePercents) all.push_back(gradient_probe(percent));
  return all;
}

}  // namespace gdncheck
