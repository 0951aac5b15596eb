#pragma once

#include <nlohmann/json.hpp>

#include "harness/levels/level.hpp"
#include "references/model/rank_outputs.hpp"

// What the coordinator and the ranks say to each other.
namespace gdncheck::mpi {

/// JSON and tensors, which travel as one safetensors file.
struct Parcel {
  static Parcel unpack(std::string bytes, at::Device device);
  [[nodiscard]] std::string pack() const;

  /// Keeps a tensor, and gives the JSON by which `get` finds it again. It may be undefined.
  nlohmann::json put(const at::Tensor& tensor);
  nlohmann::json put(const NamedTensors& named);
  [[nodiscard]] at::Tensor get(const nlohmann::json& key) const;
  [[nodiscard]] NamedTensors get_named(const nlohmann::json& keys) const;

  nlohmann::json fields;
  NamedTensors tensors;
};

/// All but the weights.
void put_inputs(const Inputs& inputs, Parcel& parcel);
Inputs get_inputs(const Parcel& parcel);

void put_outputs(const references::RankOutputs& outputs, Parcel& parcel);
references::RankOutputs get_outputs(const Parcel& parcel);

}  // namespace gdncheck::mpi
