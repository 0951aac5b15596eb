#pragma once

#include "harness/common/aten.hpp"
#include "harness/parallel/ranks.hpp"
#include "harness/scenario/case.hpp"

// A level turns named inputs into named outputs. Nothing downstream needs to know which level it was.
// The gradient of a tensor, and the cotangent of an output, are named "d." + its name.
namespace gdncheck {

struct Inputs {
  NamedTensors tensors;
  NamedTensors weights;  // under HuggingFace's names
  NamedTensors forced;   // each layer's input and cotangent, when layers are judged one by one
  Offsets offsets;
  Offsets conv_offsets;       // empty: `offsets`
  Offsets attention_offsets;  // empty: `offsets`
};

struct Outputs {
  NamedTensors tensors;
  std::vector<std::string> order;  // of computation: forward, then backward
  references::Routing routing;
  std::map<std::string, std::vector<references::Replica>> replicas;  // by HuggingFace's names
  std::map<std::string, std::vector<std::int64_t>> shard_shapes;     // by Megatron's names
  NamedTensors exported_weights;                                     // by HuggingFace's names
  std::set<std::string> paths;                                       // the subject's code paths that ran
  NamedTensors
      cancelling_terms;  // the oracle's: for some gradients, the size of what usually cancels in them

  void add(const std::string& name, const at::Tensor& tensor) {
    if (tensors.insert_or_assign(name, tensor.detach()).second) order.push_back(name);
  }
};

/// One run of a level in this process: the oracle, a yardstick, one of our subjects or a twin. A fault is a
/// change to one of these.
struct Job {
  const Case& test;
  Inputs inputs;
  references::Precision precision;
  references::Ops ops;
  references::Layout layout;
  references::Routing routing;  // to replay
  std::vector<RankHook> rank_hooks;
  bool has_reference_ops = false;  // unchanged ones, so that a leaner way to the same numbers may be taken

  /// The equations in `precision`, unsharded.
  static Job reference(const Case& test, const Inputs& inputs, const references::Precision& precision);
};

Outputs run_level(const Job& job);

/// The case's seeded tensors and true boundaries, without weights. Each `draw` gives other values.
Inputs draw_inputs(const Case& test, at::Device device, std::uint64_t draw = 0);

/// `inputs` with the boundaries and positions that the subject is told.
Inputs as_told(const Case& test, Inputs inputs);

}  // namespace gdncheck
