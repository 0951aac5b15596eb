#include "harness/faults/catalogue.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace gdncheck {
namespace {

constexpr auto kFaults = std::to_array<Fault>({
    {"state-leak", "leak", "The recurrent state runs on from one sequence into the next.",
     "Pass cu_seqlens to the delta rule, and use a kernel that honours it. transformers' PyTorch fallback "
     "ignores it."},
    {"conv-leak", "leak", "The causal conv reads the end of the previous sequence.",
     "Pass seq_idx (causal-conv1d) or cu_seqlens (FLA) to the conv. transformers' PyTorch fallback ignores "
     "both."},
    {"attention-leak", "leak", "Softmax attention sees earlier sequences of the pack.",
     "Give attention cu_seqlens, or a block-diagonal mask."},
    {"padding-leak", "leak", "Padding flows into the sequence that follows it.",
     "Remove left padding, or make it a segment of its own."},
    {"chunk-state-lost", "leak", "The state restarts at every chunk of a sequence.",
     "Carry the state from chunk to chunk, and reset it only at cu_seqlens."},
    {"misdescribed-batch", "meta",
     "The subject computes what it is told, but the boundaries or positions that it is told are not the "
     "batch's.",
     "Fix the collator, so that cu_seqlens, seq_idx and position_ids describe the same sequences as the "
     "tokens."},
    {"boundary-shift", "meta", "Sequences start one token away from where cu_seqlens says.",
     "Sequence i is rows cu_seqlens[i] up to, but not including, cu_seqlens[i + 1]."},
    {"empty-segment", "meta", "An empty segment upsets the numbering of the sequences after it.",
     "Drop repeated offsets before the call, or number chunks by their original sequence."},
    {"offsets-past-end", "meta", "cu_seqlens reaches beyond the last token.",
     "Build it from one row of position_ids, after all truncation."},
    {"one-token-run", "meta", "Padding has been split into one-token segments.",
     "Number padding's positions 0, 1, 2, ..., so that it is one segment."},
    {"offsets-order", "meta", "cu_seqlens does not rise from 0.",
     "Pass the cumulative sum of the lengths, with a 0 in front."},
    {"batched-offsets", "meta", "cu_seqlens addresses one packed row, but the batch has several.",
     "Flatten the rows into one and offset each row's boundaries, or leave cu_seqlens out."},
    {"over-length", "meta", "The pack is longer than the cutoff that was set for it.",
     "Leave room in the cutoff for what the collator appends, such as a dummy image."},
    {"position-shape", "meta", "position_ids and the tokens differ in shape.",
     "Pad position_ids with the tokens. In LLaMA-Factory, make cutoff_len a multiple of 8."},
    {"implicit-boundaries", "meta",
     "Only position_ids marks the boundaries, and transformers' own GDN layers do not read them there.",
     "Also return cu_seq_lens_q and seq_idx, unless your framework patches the GDN layers, as LLaMA-Factory "
     "does."},
    {"collator-error", "meta", "The collator does not turn these samples into a batch.",
     "Call it on samples of these lengths to see why."},
    {"packing-refused", "meta", "This release's GDN layer refuses packed sequences.",
     "Upgrade to megatron-core 0.18.0, or turn packing off. Dropping the boundaries instead leaks state "
     "between samples."},
    {"uncovered-tail", "tail",
     "Rows past the last offset are never written, and their garbage reaches the weights' gradients.",
     "End cu_seqlens at the padded length, or zero those rows of every output and gradient."},
    {"ragged-chunk", "tail", "The final state lacks a sequence's last, partial chunk.",
     "Mask the partial chunk and apply it, as with a full one."},
    {"empty-state", "tail", "An empty sequence's final state is not its initial state.",
     "Copy the state through, and its gradient back, when a sequence has no tokens."},
    {"grid-limit", "grid", "Sequences x value heads exceeds 65,535, CUDA's limit for a grid's second axis.",
     "Merge one-token padding segments, split the batch, or use a kernel with a flat grid (FLA after "
     "0.5.2)."},
    {"index-overflow", "addr", "An element offset wraps around in too narrow an integer.",
     "Compute offsets in 64 bits, or split the batch."},
    {"chunk-overrun", "addr", "A sequence's last chunk takes in the first token of the next.",
     "Mask loads by the sequence's own end, with < and not <=."},
    {"gate-space", "gate",
     "The gate is in the wrong space: a decay factor was taken for its log, or the reverse.",
     "FLA takes g = log(decay) and FlashInfer takes exp(g). Convert it, or declare gate_space."},
    {"gate-base-two", "gate", "The decay is 2^g, not e^g.", "Multiply g by log2(e) before exp2."},
    {"gate-shift", "gate", "Each token decays the state by the previous token's gate.",
     "Use the inclusive cumulative sum of g."},
    {"gate-dropped", "gate", "The state never decays.",
     "Pass g to the kernel, and check that A_log is not -inf."},
    {"decay-order", "gate", "The delta is taken from the state before it has decayed.",
     "Decay first: S = exp(g) S, then u = beta (v - S^T k)."},
    {"dt-bias-dropped", "gate", "dt_bias is left out of the gate.", "g = -exp(A_log) softplus(a + dt_bias)."},
    {"gates-swapped", "gate", "The projections a and b have changed places.",
     "In Megatron's in_proj, beta's rows come before alpha's."},
    {"beta-space", "gate", "beta's sigmoid is applied twice, or not at all.",
     "Apply it once: either before the call or in the kernel."},
    {"attention-backend", "attn", "This attention backend is wrong on this batch.",
     "Select a backend that passes, or another version of this one."},
    {"attention-scale", "attn", "Attention's logits have the wrong scale.", "Scale them by head_dim^-1/2."},
    {"attention-not-causal", "attn", "Attention sees later tokens.", "Turn on the causal mask."},
    {"attention-gate-dropped", "attn", "Attention's output gate is not applied.",
     "Multiply by sigmoid(gate), the second half of each head of q_proj."},
    {"attention-gate-unsliced", "attn",
     "With fewer kv heads than ranks, every rank uses the first rank's attention gates.",
     "Slice the gate as the queries are sliced (megatron-core 0.17.0 does)."},
    {"kv-head-order", "attn", "Query heads are paired with the wrong kv heads.",
     "Repeat kv heads with repeat_interleave, not repeat."},
    {"position-precision", "attn", "Positions were rounded to bf16, which is exact only up to 256.",
     "Keep position_ids as integers. A collator that pads them with float zeros makes them floats."},
    {"rotary-pairing", "attn", "RoPE turns neighbouring dimensions together.",
     "Pair dimension i with i + rotary_dim / 2."},
    {"mrope-flat", "attn", "Image tokens lack their row and column positions.",
     "Pass all three rows of mRoPE's position_ids."},
    {"head-order", "layout", "Value heads are paired with the wrong key heads.",
     "Value head h uses key head h // (Hv / Hk): repeat_interleave, not repeat."},
    {"state-transposed", "layout", "States are [V, K] where [K, V] is meant.",
     "Transpose them, or declare state_layout."},
    {"shard-order", "layout", "A fused weight is cut into contiguous shards, across its sections.",
     "Give each rank its slice of every section: q, k, v, z, b and a."},
    {"swiglu-swapped", "layout", "The MLP's gate and up projections have changed places.",
     "In linear_fc1, the gate's rows come first."},
    {"norm-offset", "layout", "A zero-centred norm's weight is used as a plain gain.",
     "The layer norms and q/k norms multiply by 1 + weight."},
    {"gated-norm-offset", "layout", "The gated norm's plain gain is used as a zero-centred one.",
     "Subtract 1 when importing it into Megatron's out_norm, and add 1 on export."},
    {"gate-before-norm", "layout", "The output gate is applied before the norm, as in Mamba-2.",
     "Normalise first, then multiply by SiLU(z)."},
    {"conv-flipped", "layout", "The conv's taps are in reverse order.",
     "The last tap multiplies the current token."},
    {"conv-activation", "layout", "The conv's SiLU is missing.", "Pass activation=\"silu\"."},
    {"l2norm-skipped", "layout", "q or k is not normalised.",
     "Honour use_qk_l2norm_in_kernel, or normalise both before the call."},
    {"l2norm-epsilon", "layout", "The l2norm of q and k treats small vectors differently from the model's.",
     "Divide by sqrt(sum(x^2) + 1e-6). F.normalize is not the same."},
    {"query-scale", "layout", "Queries are scaled wrongly.",
     "Multiply q by the scale argument, once; its default is key_dim^-1/2."},
    {"unreduced-gradient", "reduce", "Each rank keeps its own part of a replicated parameter's gradient.",
     "All-reduce it. Megatron sums out_norm's over TP only under sequence parallelism."},
    {"over-reduced-gradient", "reduce", "A gradient that every rank already has whole is summed over them.",
     "Sum layer norms' gradients over TP only under sequence parallelism."},
    {"unreduced-activation", "reduce",
     "A tensor-parallel block's output, or its input's gradient, is not summed over ranks.",
     "All-reduce after out_proj going forward, and before in_proj going back."},
    {"gradient-norm", "reduce", "The global gradient norm is not the norm of the gradients.",
     "Sum squares over tp and pp but not cp, and count each replicated or tied parameter once."},
    {"context-order", "cp", "The recurrence runs over tokens in their context shards' order.",
     "Undo the zigzag after the all-to-all, before the conv and the delta rule."},
    {"unsplittable-length", "cp", "The layout cannot cut this batch into equal pieces.",
     "Pad each sequence to a multiple of 2 x cp, inside its own segment."},
    {"context-state-lost", "cp", "The state restarts at each context shard.",
     "Hand the state on between shards, or exchange rows for heads first."},
    {"cache-dropped", "cache", "The initial state is ignored.",
     "Start each sequence from its initial_state."},
    {"stale-state", "cache", "Sequences start from another sequence's initial state.",
     "Index initial_state by the sequence's own number."},
    {"reduced-precision", "prec", "fp32 inputs are rounded to 16 bits.",
     "Keep them in fp32, or declare the dtypes that the subject supports."},
    {"lost-f32", "prec", "A weight that the checkpoint holds in F32 was rounded to 16 bits.",
     "Keep A_log and the gated norm's weight in F32 when loading and exporting."},
    {"gate-precision", "prec", "The gate's cumulative sum is rounded to bf16.",
     "Keep g and its cumulative sum in fp32."},
    {"nondeterminism", "tool", "Two runs on the same inputs differ by more than rounding, as after a race.",
     "Run it under compute-sanitizer's racecheck, and try another compiler version or tile size."},
    {"miscompiled-kernel", "tool", "This version of the compiler is known to get a kernel wrong on this GPU.",
     "For FLA on Hopper, install tilelang, or use Triton 3.7.1 with FLA 0.5.2 or later."},
    {"uninitialised-read", "tool", "The result depends on what freed memory holds.",
     "Write every element of each output and workspace before it is read."},
    {"gate-gradient-dropped", "tool", "No gradient reaches g, or none reaches beta.",
     "Return it from the backward pass."},
    {"state-gradient-dropped", "tool",
     "The final state's gradient is ignored, or the initial state gets none.",
     "Start the backward sweep from the final state's gradient, and return what is left at its end."},
    {"group-gradient-unsummed", "tool",
     "dq and dk are not summed over the value heads that share a key head.",
     "Sum them over each group; do not average or overwrite."},
    {"l2norm-gradient", "tool", "The backward pass treats the l2norm's divisor as a constant.",
     "Project it out: dx = (dy - y (y . dy)) / norm."},
});

}  // namespace

std::span<const Fault> faults() { return kFaults; }

std::vector<std::string> fault_ids() {
  std::vector<std::string> ids;
  ids.reserve(kFaults.size());
  for (const Fault& fault : kFaults) ids.emplace_back(fault.id);
  return ids;
}

const Fault* find_fault(std::string_view id) {
  const auto* found = std::ranges::find(kFaults, id, &Fault::id);
  return found == kFaults.end() ? nullptr : found;
}

reports::Finding name_fault(std::string_view id, bool is_confirmed, std::string evidence) {
  const Fault* fault = find_fault(id);
  if (fault == nullptr) throw std::logic_error(std::string(id) + " is not in the fault catalogue");
  return {.fault = std::string(id),
          .confidence = is_confirmed ? "confirmed" : "suspected",
          .explanation = std::string(fault->explanation),
          .evidence = std::move(evidence),
          .fix = std::string(fault->fix)};
}

}  // namespace gdncheck
