#include "references/model/rank.hpp"

#include "references/aten.hpp"
#include "references/autograd.hpp"

namespace gdncheck::references {
namespace {

at::Tensor unchanged(const at::Tensor& x) { return x; }

TensorMap all_reduce(const Communicator& group, const std::string& what) {
  return [&group, what](const at::Tensor& x) { return group.all_reduce(x, what); };
}

TensorMap all_gather(const Communicator& group, std::int64_t axis, const std::string& what) {
  return [&group, axis, what](const at::Tensor& x) { return at::cat(group.all_gather(x, what), axis); };
}

TensorMap reduce_scatter(const Communicator& group, std::int64_t axis, const std::string& what) {
  return [&group, axis, what](const at::Tensor& x) {
    return group.reduce_scatter(x.chunk(group.size, axis), what);
  };
}

/// Sends a share of axis `cut` to each rank, and joins what arrives along axis `joined`.
at::Tensor exchange(const Communicator& group, const at::Tensor& x, std::int64_t cut, std::int64_t joined,
                    const std::string& what) {
  const auto all_to_all = [&group](std::int64_t from, std::int64_t to, const std::string& label) {
    return [&group, from, to, label](const at::Tensor& y) {
      return at::cat(group.all_to_all(y.chunk(group.size, from), label), to);
    };
  };
  return apply_with_backward(x, all_to_all(cut, joined, what), all_to_all(joined, cut, "d." + what));
}

}  // namespace

at::Tensor sum_over(const Communicator& group, const at::Tensor& x, const std::string& what) {
  return group.size == 1 ? x : apply_with_backward(x, all_reduce(group, what), unchanged);
}

at::Tensor join_over(const Communicator& group, const at::Tensor& x, std::int64_t axis,
                     const std::string& what) {
  if (group.size == 1) return x;
  return apply_with_backward(x, all_gather(group, axis, what), reduce_scatter(group, axis, "d." + what));
}

at::Tensor split_over(const Communicator& group, const at::Tensor& x, const std::string& what) {
  const auto own_rows = [&group](const at::Tensor& whole) { return whole.chunk(group.size)[group.rank]; };
  return apply_with_backward(x, own_rows, all_gather(group, 0, "d." + what));
}

at::Tensor share_of_sections(const at::Tensor& x, std::int64_t axis,
                             const std::vector<std::int64_t>& sections, std::int64_t index,
                             std::int64_t parts) {
  if (parts == 1) return x;
  Tensors shares;
  for (const at::Tensor& section : x.split_with_sizes(sections, axis)) {
    const Span span = share(section.size(axis), index, parts);
    shares.push_back(section.narrow(axis, span.start, span.length));
  }
  return at::cat(shares, axis);
}

Rank::Rank(const ModelJob& job, const Communicators& groups)
    : job(job), config(job.config), ops(job.ops), precision(job.precision), groups(groups) {
  Tensors shards;
  for (int shard = 0; shard < groups.cp.size; ++shard) {
    shards.push_back(index_tensor(
        references::context_rows(job.layout, shard, job.batch.offsets, token_count(job)), job.device));
  }
  const at::Tensor own = shards[groups.cp.rank];
  if (groups.cp.size > 1) {
    context_rows = own;
    dealt_order_ = at::cat(shards);
    batch_order_ = dealt_order_.argsort();
  }
  stream_rows = splits_sequence() ? own.chunk(groups.tp.size)[groups.tp.rank] : context_rows;
}

at::Tensor Rank::select(const at::Tensor& whole, const at::Tensor& rows) const {
  const at::Tensor here = whole.detach().to(job.device);
  return rows.defined() ? here.index_select(0, rows) : here;
}

at::Tensor Rank::enter(const at::Tensor& x, const std::string& what) const {
  if (splits_sequence()) return join_over(groups.tp, x, 0, what);
  return groups.tp.size == 1 ? x : apply_with_backward(x, unchanged, all_reduce(groups.tp, "d." + what));
}

at::Tensor Rank::leave(const at::Tensor& partial, const std::string& what) const {
  if (groups.tp.size == 1) return partial;
  if (!splits_sequence()) return precision.store(sum_over(groups.tp, partial, what));
  return precision.store(apply_with_backward(partial, reduce_scatter(groups.tp, 0, what),
                                             all_gather(groups.tp, 0, "d." + what)));
}

at::Tensor Rank::rows_to_heads(const at::Tensor& x, const std::vector<std::int64_t>& sections) const {
  if (groups.cp.size == 1) return x;
  Tensors by_rank;
  for (int rank = 0; rank < groups.cp.size; ++rank) {
    by_rank.push_back(share_of_sections(x, 1, sections, rank, groups.cp.size));
  }
  return exchange(groups.cp, at::cat(by_rank, 1), 1, 0, "context.heads").index_select(0, batch_order_);
}

at::Tensor Rank::heads_to_rows(const at::Tensor& x) const {
  return groups.cp.size == 1 ? x : exchange(groups.cp, x.index_select(0, dealt_order_), 0, 1, "context.rows");
}

at::Tensor Rank::all_rows(const at::Tensor& x, const std::string& what) const {
  return groups.cp.size == 1 ? x : join_over(groups.cp, x, 0, what).index_select(0, batch_order_);
}

}  // namespace gdncheck::references
