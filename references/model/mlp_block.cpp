#include <ATen/ops/silu.h>

#include "references/aten.hpp"
#include "references/model/layer.hpp"

namespace gdncheck::references {
namespace {

at::Tensor swiglu(const Rank& rank, const at::Tensor& x, const at::Tensor& gate_up, const at::Tensor& down) {
  const auto halves = rank.ops.linear(x, gate_up, {}).chunk(2, 1);
  const Precision& p = rank.precision;
  return rank.ops.linear(p.store(p.store(at::silu(halves[0])) * halves[1]), down, {});
}

at::Tensor dense(const Layer& layer, const at::Tensor& x, const std::string& prefix) {
  return swiglu(layer.rank, x, layer.weights[prefix + "linear_fc1.weight"],
                layer.weights[prefix + "linear_fc2.weight"]);
}

/// [rows, top_k, hidden]: what each chosen expert makes of each row.
at::Tensor expert_outputs(const Layer& layer, const at::Tensor& x, const MoeConfig& moe) {
  const at::Tensor choices = layer.routing.flatten();
  const at::Tensor by_expert = choices.argsort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const auto inputs = x.unsqueeze(1)
                          .expand({-1, moe.top_k, -1})
                          .flatten(0, 1)
                          .index_select(0, by_expert)
                          .split_with_sizes(index_values(choices.bincount({}, moe.experts)));
  const auto gate_up = layer.weights["mlp.experts.linear_fc1.weight"].unbind();
  const auto down = layer.weights["mlp.experts.linear_fc2.weight"].unbind();
  std::vector<at::Tensor> outputs;
  for (std::int64_t expert = 0; expert < moe.experts; ++expert) {
    if (inputs[expert].size(0) > 0)
      outputs.push_back(swiglu(layer.rank, inputs[expert], gate_up[expert], down[expert]));
  }
  return at::cat(outputs).index_select(0, by_expert.argsort()).unflatten(0, {-1, moe.top_k});
}

at::Tensor sparse(Layer& layer, const at::Tensor& x, const MoeConfig& moe) {
  const Rank& rank = layer.rank;
  const Precision& p = rank.precision;
  const at::Tensor logits = layer.tap(Taps::layers, {.name = "router",
                                                     .value = layer.linear(x, "mlp.router.weight"),
                                                     .rows = rank.context_rows,
                                                     .is_summand = true});
  const at::Tensor probabilities = p.widen(logits).softmax(1);
  if (!layer.routing.defined()) layer.routing = std::get<1>(probabilities.detach().topk(moe.top_k, 1));
  at::Tensor mix = probabilities.gather(1, layer.routing);
  if (moe.renormalise) mix = mix / mix.sum(1, true);

  const at::Tensor routed = p.store(expert_outputs(layer, x, moe) * p.store(mix).unsqueeze(2)).sum(1);
  const at::Tensor gate = p.store(layer.linear(x, "mlp.shared_experts.gate_weight").sigmoid());
  return p.store(p.store(routed) + p.store(gate * dense(layer, x, "mlp.shared_experts.")));
}

}  // namespace

at::Tensor mlp_block(Layer& layer, const at::Tensor& x) {
  const std::optional<MoeConfig>& moe = layer.rank.config.moe;
  return moe ? sparse(layer, x, *moe) : dense(layer, x, "mlp.");
}

}  // namespace gdncheck::references
