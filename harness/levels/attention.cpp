#include <cmath>

#include "harness/levels/drivers.hpp"

namespace gdncheck {
namespace {

double softmax_scale(const Case& test) { return test.op.scale.value_or(1 / std::sqrt(test.model.head_dim)); }

NamedTensors draw(const Case& test, const Seeded& seeded) {
  const references::ModelConfig& model = test.model;
  const at::ScalarType dtype = scalar_type(test.dtype);
  const std::vector queries = {test.batch.tokens(), model.query_heads, model.head_dim};
  const std::vector keys = {test.batch.tokens(), model.kv_heads, model.head_dim};
  const at::Tensor q = seeded.normal("q", queries, test.inputs.logits == Logits::peaked ? 6 : 1.5, dtype);
  const at::Tensor k = seeded.normal("k", keys, 1, dtype);
  if (test.inputs.logits == Logits::negative) {
    // One dimension lowers every logit by about 120, past where exp(-logsumexp) overflows fp32.
    const double offset = std::sqrt(120 / softmax_scale(test));
    q.select(-1, 0).fill_(offset);
    k.select(-1, 0).fill_(-offset);
  }
  return {{"q", q},
          {"k", k},
          {"v", seeded.normal("v", keys, test.inputs.magnitude, dtype)},
          {"d.o", seeded.normal("d.o", queries, 1, dtype)}};
}

Outputs run(const Job& job) {
  Leaves leaves(job);
  const Inputs& inputs = job.inputs;
  const at::Tensor o = job.ops.attention(
      {.q = leaves["q"],
       .k = leaves["k"],
       .v = leaves["v"],
       .offsets = inputs.attention_offsets.empty() ? inputs.offsets : inputs.attention_offsets,
       .scale = softmax_scale(job.test),
       .causal = job.test.op.causal});
  return leaves.differentiate({{"o", o}});
}

}  // namespace

const LevelDriver kAttentionLevel = {draw, run};

}  // namespace gdncheck
