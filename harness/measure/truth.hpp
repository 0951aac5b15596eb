#pragma once

#include <memory>

#include "harness/measure/baseline.hpp"

namespace gdncheck {

/// The ways in which one case is held against the oracle.
enum class View : std::uint8_t {
  end_to_end,
  per_layer,       // each layer on the oracle's inputs, so that depth cannot drown a fault
  full_precision,  // the same inputs in fp32, for a subject that exposes no layers
};

/// All that can be known of a case without a subject. Cases that differ only in layout, backend or what the
/// subject is told share one.
class Truth {
 public:
  Truth(Case test, NamedTensors weights, at::Device device);
  Truth(const Truth&) = delete;
  Truth& operator=(const Truth&) = delete;

  /// With the true boundaries.
  const Inputs& inputs(View view = View::end_to_end);
  /// Other values of the same shapes.
  const NamedTensors& redrawn();

  /// MoE layers replay `routing`; without it they choose their own experts. A later call with another routing
  /// invalidates the result.
  Baseline& baseline(View view, const references::Routing& routing = {});

  /// For what checks compute once for all the cases that share this.
  NamedTensors& memo() { return m_memo; }

 private:
  Outputs run_oracle(const Inputs& inputs, const references::Routing& routing) const;

  Case m_test;
  at::Device m_device;
  Inputs m_inputs;
  Inputs m_forced_inputs;
  NamedTensors m_redrawn;
  NamedTensors m_memo;
  std::map<View, std::unique_ptr<Baseline>> m_baselines;
};

/// Keeps the last case's weights and truth for the next.
class TruthCache {
 public:
  Truth& find(const Case& test, at::Device device);

 private:
  std::string m_weights_key;
  NamedTensors m_weights;
  std::string m_truth_key;
  std::unique_ptr<Truth> m_truth;
};

}  // namespace gdncheck
