#include "references/model/rank_outputs.hpp"

#include <algorithm>
#include <ranges>

#include "references/aten.hpp"
#include "references/model/training.hpp"

namespace gdncheck::references {
namespace {

void paste_fragment(const Fragment& fragment, const ModelJob& job, at::Tensor& whole) {
  const at::Tensor value = fragment.value.to(job.device);
  std::vector<std::int64_t> shape = value.sizes().vec();
  shape[0] = token_count(job);
  if (fragment.extent > 0) shape[1] = fragment.extent;
  if (!fragment.rows.defined() && value.sizes() == shape) {
    whole = whole.defined() && fragment.is_summand ? whole + value : value;
    return;
  }
  if (!whole.defined()) whole = at::zeros(shape, value.options());
  const at::Tensor place = whole.narrow(1, fragment.start, value.size(1));
  const at::Tensor rows = fragment.rows.defined() ? fragment.rows.to(job.device)
                                                  : at::arange(shape[0], value.options().dtype(at::kLong));
  if (fragment.is_summand) {
    place.index_add_(0, rows, value);
  } else {
    place.index_copy_(0, rows, value);
  }
}

void merge_fragments(const ModelJob& job, std::vector<RankOutputs>& ranks, ModelOutputs& outputs) {
  NamedTensors& taps = outputs.taps;
  const auto take = [&taps](const std::string& name) {
    auto node = taps.extract(name);
    return node ? node.mapped() : at::Tensor();
  };
  std::vector<std::string> order;
  for (RankOutputs& rank : ranks) {
    for (const Fragment& fragment : std::exchange(rank.fragments, {})) {
      if (!taps.contains(fragment.name) && !fragment.name.starts_with("d.")) order.push_back(fragment.name);
      paste_fragment(fragment, job, taps[fragment.name]);
    }
  }
  outputs.logits = take(kLogits);
  outputs.output = take(kOutput);
  outputs.d_hidden = take(kHiddenGradient);
  for (const std::string& name : order) {
    if (name.starts_with(kRoutingPrefix))
      outputs.routing[std::stoll(name.substr(kRoutingPrefix.size()))] = take(name);
    if (taps.contains(name)) outputs.tap_order.push_back(name);
  }
  for (const std::string& name : std::views::reverse(order)) {
    if (taps.contains("d." + name)) outputs.tap_order.push_back("d." + name);
  }
}

/// Whole tensors, by holder. The shards of a tensor-parallel group make up one copy, which is its first
/// rank's.
std::vector<NamedTensors> join_shards(const ModelJob& job, std::vector<RankOutputs>& ranks,
                                      std::vector<Shard> RankOutputs::*kind) {
  std::vector<NamedTensors> copies(ranks.size());
  for (int rank = 0; rank < job.layout.ranks(); ++rank) {
    const int first_of_group = rank - job.layout.coordinate(rank).tp;
    for (Shard& shard : ranks[rank].*kind) {
      const int holder = shard.placement.spread == Spread::sharded ? first_of_group : rank;
      paste_shard(shard.placement, std::exchange(shard.value, {}).to(job.device), job.weights,
                  copies[holder]);
    }
  }
  return copies;
}

OptimizerStep merge_step(const ModelJob& job, std::vector<RankOutputs>& ranks, double loss) {
  OptimizerStep step{.loss = loss, .weights = join_shards(job, ranks, &RankOutputs::updated)};
  for (const RankOutputs& rank : ranks) step.gradient_norms.push_back(rank.gradient_norm);
  for (NamedTensors& copy : step.weights) {
    std::erase_if(copy, [&](const auto& entry) { return job.frozen.contains(entry.first); });
    if (&copy != &step.weights.front()) step.weights.front().merge(copy);
  }
  return step;
}

NamedTensors merge_export(const ModelJob& job, std::vector<RankOutputs>& ranks) {
  for (RankOutputs& rank : ranks) {
    for (Shard& shard : rank.saved) shard.value = restore_shard(shard);
  }
  NamedTensors weights;
  for (NamedTensors& copy : join_shards(job, ranks, &RankOutputs::saved)) weights.merge(copy);
  return weights;
}

void merge_gradients(const ModelJob& job, std::vector<RankOutputs>& ranks, ModelOutputs& outputs) {
  const std::vector<NamedTensors> copies = join_shards(job, ranks, &RankOutputs::gradients);
  for (int rank = 0; rank < job.layout.ranks(); ++rank) {
    for (const auto& [name, gradient] : copies[rank]) {
      if (job.frozen.contains(name)) continue;
      outputs.gradients.emplace(name, gradient);
      outputs.replicas[name].push_back({job.layout.coordinate(rank), gradient});
    }
  }
  std::erase_if(outputs.replicas, [](const auto& entry) { return entry.second.size() < 2; });
}

}  // namespace

ModelOutputs merge_outputs(const ModelJob& job, std::vector<RankOutputs> ranks) {
  ModelOutputs outputs;
  for (RankOutputs& rank : ranks) {
    outputs.loss += rank.loss;
    outputs.shard_shapes.merge(rank.shard_shapes);
  }
  merge_fragments(job, ranks, outputs);
  merge_gradients(job, ranks, outputs);
  if (job.steps_optimizer) outputs.step = merge_step(job, ranks, outputs.loss);
  outputs.exported_weights = merge_export(job, ranks);
  return outputs;
}

}  // namespace gdncheck::references
