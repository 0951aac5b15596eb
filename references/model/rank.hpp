#pragma once

#include "references/model/rank_outputs.hpp"

namespace gdncheck::references {

/// What the model's blocks know of the rank that runs them: its rows, and how tensors cross between ranks.
/// All exchanges are differentiable.
class Rank {
 public:
  Rank(const ModelJob& job, const Communicators& groups);

  const ModelJob& job;
  const ModelConfig& config;
  const Ops& ops;
  const Precision& precision;
  const Communicators& groups;

  /// The batch's rows in this rank's context shard; undefined if that is all of them.
  at::Tensor context_rows;
  /// Those of them that it holds between blocks, which are fewer under sequence parallelism.
  at::Tensor stream_rows;

  [[nodiscard]] Coordinate coordinate() const { return {groups.tp.rank, groups.cp.rank, groups.pp.rank}; }
  [[nodiscard]] bool splits_sequence() const { return job.layout.sp && groups.tp.size > 1; }
  /// Whether this rank is the one to report its rows of the residual stream.
  [[nodiscard]] bool reports_stream() const { return splits_sequence() || groups.tp.rank == 0; }
  /// `rows` of a whole tensor, on the job's device.
  [[nodiscard]] at::Tensor select(const at::Tensor& whole, const at::Tensor& rows) const;

  /// From the residual stream into a tensor-parallel block.
  [[nodiscard]] at::Tensor enter(const at::Tensor& x, const std::string& what) const;
  /// Sums a block's partial outputs back into the stream.
  [[nodiscard]] at::Tensor leave(const at::Tensor& partial, const std::string& what) const;

  /// Trades this rank's rows of every head for every row of its heads. Each section of the last axis is cut
  /// on its own. Rows come out in the batch's order.
  [[nodiscard]] at::Tensor rows_to_heads(const at::Tensor& x,
                                         const std::vector<std::int64_t>& sections) const;
  /// The reverse, for one section.
  [[nodiscard]] at::Tensor heads_to_rows(const at::Tensor& x) const;
  /// Every context shard's rows of `x`, in the batch's order.
  [[nodiscard]] at::Tensor all_rows(const at::Tensor& x, const std::string& what) const;

 private:
  at::Tensor dealt_order_;  // every shard's rows, shard after shard
  at::Tensor batch_order_;  // its inverse
};

/// The sum over the group. The cotangent is the same on every rank, and passes unchanged.
at::Tensor sum_over(const Communicator& group, const at::Tensor& x, const std::string& what);
/// Joins the group's tensors along `axis`. Each rank's cotangent is a summand.
at::Tensor join_over(const Communicator& group, const at::Tensor& x, std::int64_t axis,
                     const std::string& what);
/// This rank's share of the rows of a tensor that the whole group has.
at::Tensor split_over(const Communicator& group, const at::Tensor& x, const std::string& what);

/// The `index`th of `parts` shares of each section of `axis`, joined.
at::Tensor share_of_sections(const at::Tensor& x, std::int64_t axis,
                             const std::vector<std::int64_t>& sections, std::int64_t index,
                             std::int64_t parts);

}  // namespace gdncheck::references
