#include "references/model/training.hpp"

#include <cmath>

#include "references/aten.hpp"
#include "references/model/optimizer.hpp"
#include "references/model/parameters.hpp"

namespace gdncheck::references {
namespace {

/// Megatron's out_norm multiplies by 1 + w, where HuggingFace's multiplies by w.
bool is_shifted(const Placement& placement) { return placement.name.ends_with("out_norm.weight"); }

/// Whether another rank counts the same gradient. Context shards are all alike, and are never summed over.
bool is_counted_elsewhere(const Rank& rank, const Placement& placement) {
  if (placement.name == kOutputLayer && rank.config.tied_embeddings) return true;
  return placement.spread != Spread::sharded && rank.groups.tp.rank != 0;
}

/// A fused shard may be frozen only in part.
std::vector<at::Tensor> trainable_parts(const ModelJob& job, const Shard& gradient) {
  std::vector<at::Tensor> parts;
  std::int64_t position = 0;
  for (const Piece& piece : gradient.placement.pieces) {
    if (!job.frozen.contains(piece.source)) {
      parts.push_back(gradient.value.narrow(gradient.placement.axis, position, piece.length));
    }
    position += piece.length;
  }
  return parts;
}

}  // namespace

void step_optimizer(const Rank& rank, RankOutputs& outputs) {
  const ModelJob& job = rank.job;
  at::Tensor squares = at::zeros({1}, at::dtype(at::kDouble).device(job.device));
  for (const Shard& gradient : outputs.gradients) {
    if (is_counted_elsewhere(rank, gradient.placement)) continue;
    for (const at::Tensor& part : trainable_parts(job, gradient)) squares.add_(sum_of_squares(part));
  }
  for (const Communicator* group : {&rank.groups.tp, &rank.groups.pp}) {
    if (group->size > 1) squares = group->all_reduce(squares, kGradientNorm);
  }
  outputs.gradient_norm = std::sqrt(squares.item<double>());

  const AdamW optimizer{.parameters = static_cast<double>(parameter_elements(job.config))};
  for (const auto& [placement, gradient] : outputs.gradients) {
    const at::Tensor master = rank.precision.widen(cut_shard(placement, job.weights).to(job.device));
    outputs.updated.push_back(
        {placement, optimizer.step(master, rank.precision.widen(gradient), outputs.gradient_norm)});
  }
}

std::vector<Shard> save_shards(const Rank& rank) {
  const std::vector<Placement> declared = rank_placements(rank.config, rank.job.layout, rank.coordinate());
  const std::vector<Placement> loaded = as_loaded(rank, declared);
  std::vector<Shard> shards;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const at::Tensor shard = cut_shard(loaded[i], rank.job.weights);
    shards.push_back({declared[i], is_shifted(declared[i]) ? shard - 1 : shard});
  }
  return shards;
}

at::Tensor restore_shard(const Shard& saved) {
  return is_shifted(saved.placement) ? saved.value + 1 : saved.value;
}

}  // namespace gdncheck::references
