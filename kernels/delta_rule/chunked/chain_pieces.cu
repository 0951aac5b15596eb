#include "kernels/delta_rule/chunked/plan.hpp"
#include "kernels/delta_rule/chunked/square.cuh"

// A state's value columns are independent, so a block carries a strip of them down a whole chain of pieces.
// Each warp has 16 of its rows.
namespace gdncheck::kernels::cuda::chunked {
namespace {

constexpr int kSquaresAcross = kHeadSize / 16;
constexpr int kThreads = 32 * kSquaresAcross;
constexpr int kStripSquares = 2;
constexpr int kStripCount = kSquaresAcross / kStripSquares;

struct Shared {
  WideSplit state[2][kSquaresAcross][kStripSquares][32];  // transposed; by turn, square and lane
  Window windows[kThreads];                               // from the chain's first cut on
};

struct Piece {
  Square transition[kSquaresAcross];
  Square residue[kStripSquares];
};

/// The place of the thread's pair in the warp's first square of a state.
__device__ int place_of(int pair) {
  return (static_cast<int>(threadIdx.x / 32) * 16 + Square::row(2 * pair)) * kHeadSize + column_of(pair);
}

__device__ Square read_square(const float* state, int square) {
  Square result;
  unrolled<4>([&](int p) {
    const float2 pair = *reinterpret_cast<const float2*>(state + 16 * square + place_of(p));
    result.x[2 * p] = pair.x;
    result.x[2 * p + 1] = pair.y;
  });
  return result;
}

__device__ int first_square() { return static_cast<int>(blockIdx.x % kStripCount) * kStripSquares; }

__device__ __forceinline__ void read_piece(Piece& piece, const Pass& pass, std::int64_t offset,
                                           bool with_transition) {
  unrolled<kStripSquares>(
      [&](int n) { piece.residue[n] = read_square(pass.plan.residues + offset, first_square() + n); });
  if (!with_transition) return;
  unrolled<kSquaresAcross>(
      [&](int k) { piece.transition[k] = read_square(pass.plan.transitions + offset, k); });
}

__global__ void __launch_bounds__(kThreads) chain_pieces_kernel(const __grid_constant__ Pass pass) {
  begin_kernel();
  const int heads = pass.in.value_heads;
  const int head = static_cast<int>(blockIdx.x / kStripCount) % heads;
  const int first_cut = static_cast<int>(blockIdx.x / kStripCount) / heads;
  const int cuts = pass.plan.counts->cuts;
  if (first_cut >= cuts) return;
  auto& shared = dynamic_shared<Shared>();
  const int own_cut = first_cut + static_cast<int>(threadIdx.x) * pass.onward();
  if (own_cut >= 0 && own_cut < cuts) shared.windows[threadIdx.x] = pass.plan.windows[own_cut * heads + head];
  __syncthreads();
  if (!shared.windows[0].anchored) return;

  int window = 0;
  int slot = kMostPieces - shared.windows[0].pieces;
  std::int64_t offset = pass.piece_offset(first_cut, head, slot);
  Piece next{};
  read_piece(next, pass, offset, false);
  for (int turn = 0;; ++turn) {
    Piece piece = next;
    float* const result = pass.plan.residues + offset + 16 * first_square();
    bool more = true;
    if (++slot == kMostPieces) {
      const Window following = shared.windows[++window];
      slot = kMostPieces - following.pieces;
      more = following.pieces > 0 && !following.anchored;
    }
    offset = pass.piece_offset(first_cut + window * pass.onward(), head, slot);
    if (more) read_piece(next, pass, offset, true);

    if (turn > 0) {
      unrolled<kSquaresAcross>([&](int k) {
        const WideSplit left(piece.transition[k]);
        unrolled<kStripSquares>([&](int n) {
          piece.residue[n] = add_row_products(piece.residue[n], left, shared.state[turn % 2][k][n][lane()]);
        });
      });
      unrolled<4 * kStripSquares>([&](int i) {
        const float* pair = piece.residue[i / 4].x + i % 4 * 2;
        *reinterpret_cast<float2*>(result + i / 4 * 16 + place_of(i % 4)) = {pair[0], pair[1]};
      });
    }
    if (!more) return;
    unrolled<kStripSquares>([&](int n) {
      shared.state[(turn + 1) % 2][threadIdx.x / 32][n][lane()] = transposed(WideSplit(piece.residue[n]));
    });
    __syncthreads();
  }
}

}  // namespace

void chain_pieces(const Pass& pass, Stream stream) {
  static_assert(kMostCuts <= kThreads);
  launch(chain_pieces_kernel, "chain_pieces", pass.plan.most_cuts * pass.in.value_heads * kStripCount,
         kThreads, sizeof(Shared), stream, pass);
}

}  // namespace gdncheck::kernels::cuda::chunked
