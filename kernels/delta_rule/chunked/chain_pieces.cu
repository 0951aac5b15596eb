#include "kernels/delta_rule/chunked/plan.hpp"
#include "kernels/delta_rule/chunked/tile.cuh"

// A state's value columns are independent, so a block carries a strip of them down a whole chain, in fp32.
namespace gdncheck::kernels::cuda::chunked {
namespace {

constexpr int kStrip = 8;
constexpr int kStrips = kHeadSize / kStrip;
constexpr int kShares = 4;  // threads that share one row's sum
constexpr int kShare = kHeadSize / kShares;

struct alignas(16) Strip {
  float rows[kHeadSize][kStrip];
};

struct Strips {
  Strip state;
  Strip partial[kShares];
};

/// Two neighbouring elements of the strip are each thread's to finish.
__device__ float2& own_pair(Strip& strip) { return reinterpret_cast<float2*>(strip.rows)[threadIdx.x]; }

__device__ float2& own_residue(const Pass& pass, std::int64_t piece) {
  const unsigned row = threadIdx.x / (kStrip / 2);
  const unsigned column = blockIdx.x % kStrips * kStrip + threadIdx.x % (kStrip / 2) * 2;
  return *reinterpret_cast<float2*>(pass.plan.residues + piece + row * kHeadSize + column);
}

__device__ void advance(const Pass& pass, std::int64_t piece, Strips& strips) {
  const auto row = static_cast<int>(threadIdx.x % kHeadSize);
  const auto share = static_cast<int>(threadIdx.x / kHeadSize);
  const float* transition = pass.plan.transitions + piece + share * kShare * kHeadSize + row;
  float weights[kShare];
  unrolled<kShare>([&](int k) { weights[k] = transition[k * kHeadSize]; });
  float2 result = own_residue(pass, piece);
  __syncthreads();

  float sums[kStrip] = {};
  unrolled<kShare>([&](int k) {
    unrolled<kStrip>([&](int c) { sums[c] += weights[k] * strips.state.rows[share * kShare + k][c]; });
  });
  unrolled<kStrip>([&](int c) { strips.partial[share].rows[row][c] = sums[c]; });
  __syncthreads();

  for (Strip& partial : strips.partial) {
    result.x += own_pair(partial).x;
    result.y += own_pair(partial).y;
  }
  own_pair(strips.state) = result;
  own_residue(pass, piece) = result;
}

__global__ void __launch_bounds__(kShares* kHeadSize, 2)
    chain_pieces_kernel(const __grid_constant__ Pass pass) {
  static_assert(kShares * 2 == kStrip);
  const int heads = pass.in.value_heads;
  const int head = static_cast<int>(blockIdx.x / kStrips) % heads;
  int cut = static_cast<int>(blockIdx.x / kStrips) / heads;
  if (cut >= pass.plan.counts->cuts) return;
  Window window = pass.plan.windows[cut * heads + head];
  if (!window.anchored) return;

  auto& strips = dynamic_shared<Strips>();
  int slot = kMostPieces - window.pieces;
  own_pair(strips.state) = own_residue(pass, pass.piece_offset(cut, head, slot++));
  do {
    for (; slot < kMostPieces; ++slot) advance(pass, pass.piece_offset(cut, head, slot), strips);
    cut += pass.onward();
    window = pass.plan.windows[cut * heads + head];
    slot = kMostPieces - window.pieces;
  } while (window.pieces > 0 && !window.anchored);
}

}  // namespace

void chain_pieces(const Pass& pass, Stream stream) {
  launch(chain_pieces_kernel, "chain_pieces", pass.plan.most_cuts * pass.in.value_heads * kStrips,
         kShares * kHeadSize, sizeof(Strips), stream, pass);
}

}  // namespace gdncheck::kernels::cuda::chunked
