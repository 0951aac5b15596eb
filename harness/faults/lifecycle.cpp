// Faults that leave a full forward and backward pass right: in a sampler's cache, and in the gradient norm.
#include "harness/faults/wrappers.hpp"

namespace gdncheck {
namespace {

using references::Communicators;

Change change_cached_state(at::Tensor (*change)(const at::Tensor&)) {
  return before_delta_rule([change](DeltaRuleArgs& args) {
    if (args.initial_state.defined()) args.initial_state = change(args.initial_state);
  });
}

/// `change` takes the squares that tensor parallelism would have summed, and their sum.
Change change_norm(at::Tensor (*change)(const at::Tensor& own, const at::Tensor& sum, const Communicators&)) {
  return [change](Job& job) {
    job.rank_hooks.emplace_back([change](auto, auto&, Communicators& groups) {
      groups.tp.all_reduce = [change, before = groups](const at::Tensor& x, std::string_view what) {
        const at::Tensor sum = before.tp.all_reduce(x, what);
        return what == references::kGradientNorm ? change(x, sum, before) : sum;
      };
    });
  };
}

}  // namespace

std::vector<Injection> lifecycle_injections() {
  using at::Tensor;
  const auto decodes = [](const Case& test) {
    return !test.lifecycle.prefills.empty() && has_gdn_mixer(test);
  };
  const auto steps = [](const Case& test) { return test.lifecycle.optimizer_step && test.layout.tp > 1; };
  std::vector<Injection> all = {
      {"cache-dropped", decodes, change_cached_state([](const Tensor&) { return Tensor(); }),
       "the recurrent state"},
      {"cache-dropped", decodes, before_conv([](ConvArgs& args) { args.initial_state.reset(); }),
       "the conv's rows"},
      {"stale-state", [=](const Case& test) { return decodes(test) && has_neighbours(test); },
       change_cached_state([](const Tensor& state) { return state.roll(1, 0); }),
       "another slot of the cache"},
      {"state-transposed", decodes, change_cached_state([](const Tensor& state) {
         return state.mT().reshape(state.sizes()).contiguous();
       }),
       "in the cache"},
      {"gradient-norm", steps,
       change_norm([](const Tensor& own, const Tensor&, const Communicators&) { return own; }),
       "not summed over tp"},
      {"gradient-norm", [=](const Case& test) { return steps(test) && test.layout.cp > 1; },
       change_norm([](const Tensor&, const Tensor& sum, const Communicators& groups) {
         return sum * groups.cp.size;
       }),
       "summed over cp as well"},
  };
  // A twin's full pass shows none of these. diagnosis/lifecycle.cpp names them.
  for (Injection& injection : all) injection.is_reproducible = false;
  return all;
}

}  // namespace gdncheck
