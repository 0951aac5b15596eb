#include <cmath>

#include "harness/faults/wrappers.hpp"

// Faults in softmax attention, its gate and its positions.
namespace gdncheck {
namespace {

constexpr std::int64_t kExactInBf16 = 256;

/// As in ATen's packed cuDNN backward, which takes the head's width for the longest sequence.
void cut_backward_short(AttentionArgs& args) {
  const at::Tensor is_beyond = token_numbers(args.offsets, args.q) >= args.q.size(2);
  args.q = with_gradient(
      args.q, [is_beyond](const at::Tensor& gradient) { return gradient.masked_fill(is_beyond, NAN); });
}

void tile_kv_heads(AttentionArgs& args) {
  const std::int64_t group = args.q.size(1) / args.k.size(1);
  args.k = args.k.repeat({1, group, 1});
  args.v = args.v.repeat({1, group, 1});
}

void drop_gate(Job& job) {
  job.ops.attention_gate = [](const at::Tensor& attended, const at::Tensor& /*gate*/) { return attended; };
}

/// q_proj holds a query and then a gate for each head.
void reuse_first_gates(references::Placement& placement, references::Coordinate /*at*/, const Case& test) {
  const references::ModelConfig& model = test.model;
  const std::int64_t group = model.query_heads / model.kv_heads;
  const std::int64_t local = model.query_heads / test.layout.tp;
  for (references::Piece& piece : placement.pieces) {
    const std::int64_t block = piece.start / model.head_dim;
    if (!piece.source.ends_with("q_proj.weight") || block % 2 == 0) continue;
    piece.start -= block / 2 % group / local * local * 2 * model.head_dim;
  }
}

Change change_positions(at::Tensor (*change)(const at::Tensor&)) {
  return [change](Job& job) {
    at::Tensor& positions = job.inputs.tensors.at("position_ids");
    positions = change(positions);
  };
}

void pair_neighbours(Job& job) {
  job.ops.rotary = [inner = job.ops.rotary](const at::Tensor& x, const at::Tensor& angles) {
    const std::int64_t pairs = angles.size(1);
    const auto regroup = [&](const at::Tensor& y, at::IntArrayRef shape) {
      return at::cat({y.narrow(2, 0, 2 * pairs).unflatten(2, shape).mT().flatten(2), y.slice(2, 2 * pairs)},
                     2);
    };
    return regroup(inner(regroup(x, {pairs, 2}), angles), {2, pairs});
  };
}

}  // namespace

std::vector<Injection> attention_injections() {
  const auto attends = [](const Case& test) { return test.runs_attention() && longest_sequence(test) > 1; };
  const auto is_whole = [=](const Case& test) { return attends(test) && test.layout.cp == 1; };
  return {
      {"attention-backend",
       [=](const Case& test) {
         return is_whole(test) && test.backward && longest_sequence(test) > test.model.head_dim;
       },
       before_attention(cut_backward_short), "its backward stops at head_dim tokens"},
      {"attention-scale", attends, before_attention([](AttentionArgs& args) { args.scale *= args.scale; }),
       "applied twice"},
      {"attention-scale", attends, before_attention([](AttentionArgs& args) { args.scale = 1; }),
       "not applied"},
      {"attention-not-causal", [=](const Case& test) { return is_whole(test) && test.op.causal; },
       before_attention([](AttentionArgs& args) { args.causal = false; })},
      {"kv-head-order",
       [](const Case& test) {
         return test.runs_attention() && test.model.kv_heads > test.layout.tp &&
                test.model.query_heads > test.model.kv_heads;
       },
       before_attention(tile_kv_heads)},
      {"attention-gate-dropped", has_attention_layer, drop_gate},
      {"attention-gate-unsliced",
       [](const Case& test) { return has_attention_layer(test) && test.model.kv_heads < test.layout.tp; },
       misplace("linear_qkv.weight", reuse_first_gates)},
      {"position-precision",
       [](const Case& test) {
         return has_attention_layer(test) && longest_sequence(test) > kExactInBf16 + 1;
       },
       change_positions([](const at::Tensor& positions) { return positions.to(at::kBFloat16); })},
      {"rotary-pairing", [=](const Case& test) { return attends(test) && test.has_layers(); },
       pair_neighbours},
      {"mrope-flat", [](const Case& test) { return has_attention_layer(test) && test.batch.has_images(); },
       change_positions([](const at::Tensor& positions) {
         return positions.narrow(0, 0, 1).expand({3, -1});
       })},
  };
}

}  // namespace gdncheck
