#pragma once

#include "references/model/model.hpp"

// What one rank of a job produces, and how the ranks' outputs make up the whole.
namespace gdncheck::references {

/// A rank's part of a tensor that has a row per token.
struct Fragment {
  std::string name;  // a tap's, or one of those below
  at::Tensor value;
  at::Tensor rows;          // which rows of the whole it has; undefined: all
  std::int64_t start = 0;   // where it starts on the second axis
  std::int64_t extent = 0;  // the whole's size on that axis; 0: the same as its own
  bool is_summand = false;  // other ranks have other terms for the same place
};

inline constexpr const char* kLogits = "logits";
inline constexpr const char* kOutput = "output";
inline constexpr const char* kHiddenGradient = "d_hidden";
inline constexpr std::string_view kRoutingPrefix = "routing.";

/// A rank's share of a parameter, or of its gradient.
struct Shard {
  Placement placement;
  at::Tensor value;
};

struct RankOutputs {
  double loss = 0;  // over this rank's rows; 0 unless it is the first of its tensor-parallel group
  std::vector<Fragment> fragments;
  std::vector<Shard> gradients, updated, saved;
  double gradient_norm = 0;
  std::map<std::string, std::vector<std::int64_t>> shard_shapes;
};

/// Throws std::invalid_argument if the job's model, layout and batch do not fit together.
void validate(const ModelJob& job);
std::int64_t token_count(const ModelJob& job);

/// Runs the rank that `communicators` describe, on the calling thread.
RankOutputs run_rank(const ModelJob& job, const Communicators& communicators);

/// `ranks` is in the order of `Layout::rank`.
ModelOutputs merge_outputs(const ModelJob& job, std::vector<RankOutputs> ranks);

}  // namespace gdncheck::references
