#include "references/model/shards.hpp"

#include <algorithm>

#include "references/model/parameters.hpp"

namespace gdncheck::references {
namespace {

at::Tensor load(const Placement& placement, const ModelJob& job) {
  const at::Tensor shard = cut_shard(placement, job.weights).to(job.device);
  // Checkpoints keep some vectors in F32, and the ops take them as they are.
  const bool keeps_f32 = shard.scalar_type() == at::kFloat &&
                         (placement.name.ends_with("A_log") || placement.name.ends_with("out_norm.weight"));
  const at::Tensor loaded = keeps_f32 ? job.precision.widen(shard) : job.precision.load(shard);
  return loaded.contiguous().detach().requires_grad_(is_trainable(job, placement));
}

}  // namespace

Shards::Shards(const Rank& rank, std::vector<Placement> placements, std::string prefix)
    : placements_(std::move(placements)), prefix_(std::move(prefix)) {
  for (const Placement& placement : placements_) leaves_[placement.name] = load(placement, rank.job);
}

std::vector<Shard> Shards::gradients() const {
  std::vector<Shard> gradients;
  for (const Placement& placement : placements_) {
    const at::Tensor& gradient = leaves_.at(placement.name).grad();
    if (gradient.defined()) gradients.push_back({placement, gradient});
  }
  return gradients;
}

std::vector<Placement> as_loaded(const Rank& rank, std::vector<Placement> placements) {
  if (rank.job.misplace) {
    for (Placement& placement : placements) rank.job.misplace(placement, rank.coordinate());
  }
  return placements;
}

bool is_trainable(const ModelJob& job, const Placement& placement) {
  return std::ranges::any_of(placement.pieces,
                             [&](const Piece& piece) { return !job.frozen.contains(piece.source); });
}

at::ScalarType kept_type(const ModelJob& job) {
  constexpr std::int64_t kLargeModel = 100'000'000;
  const bool narrows = job.precision.is_exact() && parameter_elements(job.config) > kLargeModel;
  return narrows ? at::kFloat : job.precision.storage();
}

}  // namespace gdncheck::references
