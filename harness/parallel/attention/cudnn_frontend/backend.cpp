#include <algorithm>
#include <bit>

#include "harness/parallel/attention/backends.hpp"
#include "harness/parallel/attention/cudnn_frontend/graph.hpp"
#include "references/aten.hpp"
#include "references/autograd.hpp"
#include "references/ops/attention.hpp"

// Sizes, offsets and what is cleared beforehand all follow Transformer Engine, whose faults this is to show.
namespace gdncheck::attention {
namespace {

using namespace ragged;
using references::Tensors;
using Operands = std::map<Slot, at::Tensor>;

/// Graphs are built for rounded-up sizes: a power of two, or past `step` a multiple of it.
std::int64_t bucket(std::int64_t size, std::int64_t least, std::int64_t step) {
  if (size > step) return (size + step - 1) / step * step;
  return std::max(least, static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size))));
}

/// Lengths and offsets, filled up with empty sequences.
Operands boundaries(const AttentionArgs& args, const Problem& problem) {
  std::vector<references::AttentionSpan> spans = references::attention_spans(args);
  spans.resize(problem.sequences + 1, {.first_query = args.q.size(0), .first_key = args.k.size(0)});
  const auto column = [&](std::int64_t references::AttentionSpan::*field) {
    std::vector<std::int64_t> values;
    for (const references::AttentionSpan& span : spans) values.push_back(span.*field);
    return references::index_tensor(values, args.q.device());
  };
  const at::Tensor heads_before = column(&references::AttentionSpan::first_query) * problem.query_heads;
  const at::Tensor query_offsets = heads_before * problem.width;
  const at::Tensor key_offsets =
      column(&references::AttentionSpan::first_key) * (problem.kv_heads * problem.width);
  return {{kQueryLengths, column(&references::AttentionSpan::queries).to(at::kInt)},
          {kKeyLengths, column(&references::AttentionSpan::keys).to(at::kInt)},
          {kQOffsets, query_offsets},
          {kOOffsets, query_offsets},
          {kKOffsets, key_offsets},
          {kVOffsets, key_offsets},
          {kLogSumOffsets, heads_before}};
}

void run(const Problem& problem, const Operands& operands) {
  Buffers buffers;
  for (const auto& [slot, tensor] : operands) buffers[slot] = tensor.data_ptr();
  at::Tensor workspace;
  execute(problem, buffers, [&](std::int64_t bytes) {
    workspace = at::empty({std::max<std::int64_t>(bytes, 1)}, operands.at(kQ).options().dtype(at::kByte));
    return workspace.data_ptr();
  });
}

}  // namespace

at::Tensor cudnn_frontend(const AttentionArgs& args) {
  unsupported_if(args.mask.defined(), "it takes no explicit mask on packed sequences");
  const Problem problem{.sequences = bucket(std::ssize(args.offsets) - 1, 32, 512),
                        .queries = bucket(args.q.size(0), 1024, 32768),
                        .keys = bucket(args.k.size(0), 1024, 32768),
                        .query_heads = args.q.size(1),
                        .kv_heads = args.k.size(1),
                        .width = args.q.size(2),
                        .is_bf16 = args.q.scalar_type() == at::kBFloat16,
                        .causal = args.causal,
                        .from_bottom_right = !args.key_offsets.empty()};
  Operands operands = boundaries(args, problem);
  operands.insert(
      {{kQ, args.q.detach()},
       {kK, args.k.detach()},
       {kV, args.v.detach()},
       {kO, at::zeros_like(args.q)},
       {kLogSums, at::empty({args.q.size(0), args.q.size(1)}, args.q.options().dtype(at::kFloat))},
       {kScale, at::empty({1}, at::kFloat).fill_(args.scale)}});
  run(problem, operands);

  const auto backward = [problem, operands](const Tensors& d) {
    if (!d[0].defined()) return Tensors(3);
    Problem reverse = problem;
    reverse.backward = true;
    Operands all = operands;
    all.insert({{kDO, d[0].contiguous()},
                {kDQ, at::zeros_like(all.at(kQ))},
                {kDK, at::zeros_like(all.at(kK))},
                {kDV, at::zeros_like(all.at(kV))}});
    run(reverse, all);
    return Tensors{all.at(kDQ), all.at(kDK), all.at(kDV)};
  };
  return references::attach_backward({args.q, args.k, args.v}, {operands.at(kO)}, backward)[0];
}

}  // namespace gdncheck::attention
