#pragma once

#include "references/model/rank.hpp"

namespace gdncheck::references {

/// One rank's parameters for one step of the model, loaded on the job's device as autograd leaves. Only a
/// step's worth is ever held in the run's own type.
class Shards {
 public:
  /// Parameters are then named without `prefix`.
  Shards(const Rank& rank, std::vector<Placement> placements, std::string prefix);

  const at::Tensor& operator[](const std::string& name) const { return leaves_.at(prefix_ + name); }

  /// The gradients that a backward pass has left on this rank, before any sum over ranks.
  [[nodiscard]] std::vector<Shard> gradients() const;

 private:
  std::vector<Placement> placements_;
  std::string prefix_;
  NamedTensors leaves_;
};

/// `placements` as this rank loads them, which a fault may change.
std::vector<Placement> as_loaded(const Rank& rank, std::vector<Placement> placements);

bool is_trainable(const ModelJob& job, const Placement& placement);

/// The type in which a job keeps gradients and taps.
at::ScalarType kept_type(const ModelJob& job);

}  // namespace gdncheck::references
