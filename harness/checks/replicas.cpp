#include <fmt/ranges.h>

#include "harness/checks/checks.hpp"

namespace gdncheck {
namespace {

/// A sample of the shards, which shows that sharding took effect.
std::string describe_shard(const Outputs& outputs) {
  for (const auto& [name, shape] : outputs.shard_shapes) {
    if (name.ends_with("in_proj.weight"))
      return fmt::format("; {} is [{}] per rank", name, fmt::join(shape, ", "));
  }
  return "";
}

/// Ranks that compute a gradient each by themselves may round differently, unless their kernels are
/// repeatable.
bool agree(Examination& exam, const std::string& name, const at::Tensor& first, const at::Tensor& other) {
  if (first.sizes() != other.sizes()) return false;
  if (first.equal(other)) return true;
  const at::Tensor exact = find_tensor(exam.baseline().exact().tensors, name);
  if (!exact.defined() || exact.sizes() != first.sizes()) return false;
  const NamedTensors against = {{name, first}};
  return !exam.baseline().compare({{name, other}}, {.against = &against}).front().fails();
}

}  // namespace

Verdict check_replicas(Examination& exam) {
  const references::Layout& layout = exam.test.layout;
  if (layout.ranks() == 1 || !exam.test.backward) return std::nullopt;
  std::optional<reports::Location> where;
  std::size_t disagreeing = 0;
  for (const auto& [name, replicas] : exam.outputs.replicas) {
    for (const references::Replica& replica : std::span(replicas).subspan(1)) {
      if (agree(exam, "d." + name, replicas.front().gradient, replica.gradient)) continue;
      if (disagreeing++ == 0) {
        where = locate("d." + name);
        where->rank = layout.rank(replica.holder);
      }
      break;
    }
  }
  const std::size_t count = exam.outputs.replicas.size();
  reports::CheckResult result = verdict(
      !where,
      fmt::format("{}/{} replicated gradients agree across {} ranks{}", count - disagreeing, count,
                  layout.ranks(),
                  where ? fmt::format("; {} differs on rank {}", where->tensor, where->rank.value_or(0))
                        : describe_shard(exam.outputs)));
  result.headline = true;
  result.figures = {{"replicated", count}, {"disagreeing", disagreeing}};
  result.where = where;
  return result;
}

}  // namespace gdncheck
