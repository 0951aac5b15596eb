#pragma once

#include <algorithm>

#include "kernels/common/packing.hpp"
#include "kernels/delta_rule/delta_rule.hpp"

// What the tensor-core kernels keep in GPU memory, and where.
namespace gdncheck::kernels::cuda::chunked {

constexpr int kChunk = 64;      // tokens
constexpr int kHeadSize = 128;  // smaller heads are padded with zeros
constexpr int kStateElements = kHeadSize * kHeadSize;
constexpr int kTinyLength = 16;
constexpr int kMostCuts = 256;
constexpr int kMostPieces = 4;
constexpr int kShortestPiece = 8;  // chunks, unless its whole window is shorter

/// How many chunks a block has in flight, in all the shared memory that an A100 gives it.
struct MmaPipeline {
  static constexpr int kForwardStages = 2;
  static constexpr int kBackwardStages = 1;
  static constexpr int kBackwardReplayStages = 2;
  static constexpr int kGroups = 3;  // of four warps, which leaves 168 registers for each thread
  static constexpr int kSharedBytes = 163 * 1024;
};

struct HopperPipeline {
  static constexpr int kForwardStages = 3;
  static constexpr int kBackwardStages = 2;
  static constexpr int kBackwardReplayStages = 3;
  static constexpr int kGroups = 4;
  static constexpr int kSharedBytes = 227 * 1024;
};

/// Chunks [begin, end) of one sequence. A long sequence is cut into several, to fill the GPU.
struct Segment {
  int sequence;
  int first_token;  // of the sequence
  int length;       // of the sequence
  int begin, end;
  int cut;     // index in Plan::cuts, consecutive along the sequence; -1 if the sequence is whole
  int pieces;  // at most so many blocks replay this segment for one head

  constexpr int sequence_chunks() const { return std::max(1, static_cast<int>(ceil_div(length, kChunk))); }
};

/// The chunks of a cut segment that must be replayed to know the state that leaves it.
struct Window {
  int pieces;     // the last so many of the segment's slots; 0 if nothing follows the segment
  bool anchored;  // the state that enters the window is known, or too faint to matter
};

/// One piece of a window. It acts on the state as S -> transition S + residue.
struct Replay {
  int cut, head;
  int begin, end;
  int slot;
  bool finds_transition;
};

struct alignas(8) Coverage {
  int malformed;
  int tokens;  // that belong to a sequence
};

struct PlanCounts {
  Coverage coverage;
  int segments;
  int long_segments;  // these come first
  int cuts;
  int long_replays;  // these fill Plan::replays from the front, and short ones from the back
  int short_replays;
  int next_run;
  int next_replay;
};

/// Made on the GPU from the offsets, so that the host never reads them.
struct Plan {
  int processors;
  int most_cuts;
  int most_pieces;  // of one window
  bool is_direct;   // nothing is planned: each block takes one head of one sequence
  PlanCounts* counts;
  Segment* segments;  // longest first
  Segment* cuts;
  Window* windows;  // [cut, head]
  Replay* replays;
  float* residues;     // [cut, head, most_pieces] states; chaining turns each into the piece's final state
  float* transitions;  // likewise
  int* progress;       // backward: [segment, head] chunks finished

  constexpr int most_replays(int heads) const { return most_cuts * heads * most_pieces * 2; }
};

struct alignas(8) TokenGates {
  float step;  // log2 of the decay
  float beta;
};

/// Rows of tiles, byte for byte as in shared memory. Indexed by token, so short sequences cost little.
struct Saved {
  std::uint16_t* states;       // [slot, head, 4 tiles]: the state that enters a chunk
  std::uint16_t* corrections;  // [head, token, 128]: Y, with one half of a chunk after the other
  std::uint16_t* couplings;    // [head, token, 64]: C
  TokenGates* gates;           // [head, token]
  float* units;                // [head, token], at each chunk's first token: the unit of its state and Y
};

/// A block's partial sums for one chunk of the backward pass.
struct alignas(16) ChunkSums {
  float crossing[4][kChunk];    // by warp: the paths that start at a token, less those that end there
  float from_state[2][kChunk];  // by key half
  float into_state[2][kChunk];
  float along_row[2][2][kChunk];  // by dq or dk, and key half: the part that l2norm removes
  float through_chunk[32];        // in no order
};

/// dq and dk of one token in fp16, as far as a key head's value heads have added them up.
struct alignas(128) GroupSum {
  std::uint16_t halves[4][kChunk];  // by dq or dk, and key half
};

/// For each thread that holds part of the token. Its other token, eight rows on, has the same.
struct GroupUnits {
  float halves[4][4];
};

/// [key head, token]
struct GroupSums {
  GroupSum* rows;
  GroupUnits* units;
};

struct GradientScratch {
  float* d_log_decay;  // [head, token]
  float* d_beta;
  GroupSums group_sums;
  ChunkSums* sums;  // [block], where shared memory has no room
};

/// Hands out aligned parts of a buffer. Without a buffer it only measures.
class Arena {
 public:
  explicit Arena(void* base = nullptr) : base_(static_cast<char*>(base)) {}

  template <class T>
  T* take(std::int64_t count) {
    char* part = base_ == nullptr ? nullptr : base_ + used_;
    used_ += round_up(count * static_cast<std::int64_t>(sizeof(T)), 256);
    return reinterpret_cast<T*>(part);
  }

  std::size_t used() const { return used_; }

 private:
  char* base_;
  std::size_t used_ = 0;
};

enum class Direction : std::uint8_t { forward, backward };

/// Into how many parts a sequence of so many whole chunks is cut, given its share of the processors. Cutting
/// costs three more launches, which a few chunks of the backward pass outweigh, or a dozen of the forward
/// pass.
constexpr int part_count(Direction direction, int chunks, int share) {
  const int shortest_part = direction == Direction::forward ? 4 : 2;
  const int least_saving = direction == Direction::forward ? 12 : 4;
  const int parts = std::min(share, chunks / shortest_part);
  return parts > 1 && chunks - (chunks + parts - 1) / parts >= least_saving ? parts : 1;
}

/// Later chunks start at least kChunk tokens apart. First chunks have a state only if one is given.
constexpr int state_slot(const Packing& packing, int sequence, int chunk, int token) {
  return chunk > 0 ? token / kChunk : static_cast<int>(ceil_div(packing.tokens, kChunk)) + sequence;
}

Plan place_plan(Arena& arena, const DeltaRuleInputs& in, Direction direction, int processors);
Saved place_saved(Arena& arena, const DeltaRuleInputs& in);
GradientScratch place_gradient_scratch(Arena& arena, const DeltaRuleInputs& in, int processors);

/// The gated norm of the fused mixer, whose q and k are already fp16 and of unit length.
struct OutputNorm {
  const void* weight;  // null: this is the delta rule alone
  DType weight_dtype;
  float per_value;  // 1 / value_dim
  float epsilon;
  InputRows z;
};

/// What every kernel of one pass is given.
struct Pass {
  DeltaRuleInputs in;
  Direction direction;
  Plan plan;
  Saved saved;         // null: nothing is saved
  const float* entry;  // the initial state, or the gradient of the final one; null: zeros
  float* exit;         // the final state, or the gradient of the initial one; optional
  OutputNorm norm;

  constexpr bool forward() const { return direction == Direction::forward; }
  constexpr bool is_in_mixer() const { return norm.weight != nullptr; }
  /// Whether a sequence goes to the kernel for tiny ones. A lone sequence never does, which saves a launch.
  constexpr bool is_tiny(std::int64_t length) const {
    const bool stateless = in.initial_state == nullptr && entry == nullptr && exit == nullptr;
    return stateless && in.packing.sequences > 1 && length > 0 && length <= kTinyLength;
  }
  /// From a cut to the one that its state goes on to.
  constexpr int onward() const { return forward() ? 1 : -1; }
  /// Whether the pass takes up, or leaves, the segment's sequence in this segment.
  constexpr bool opens(const Segment& s) const {
    return forward() ? s.begin == 0 : s.end == s.sequence_chunks();
  }
  constexpr bool closes(const Segment& s) const {
    return forward() ? s.end == s.sequence_chunks() : s.begin == 0;
  }
  /// Of a piece, in Plan::residues and Plan::transitions.
  constexpr std::int64_t piece_offset(int cut, int head, int slot) const {
    return ((std::int64_t{cut} * in.value_heads + head) * plan.most_pieces + slot) * kStateElements;
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
