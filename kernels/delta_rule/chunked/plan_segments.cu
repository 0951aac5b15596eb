#include <bit>

#include "kernels/delta_rule/chunked/plan.hpp"
#include "kernels/delta_rule/chunked/sequences.cuh"

namespace gdncheck::kernels::cuda::chunked {
namespace {

constexpr int kThreads = 512;
constexpr int kSizeClasses = 128;
constexpr int kLongestShortSegment = 2;
/// Chaining is serial, so more pieces than this in one sequence cost more than they save.
constexpr int kPiecesPerSequence = 8;

struct Tally {
  PlanCounts counts;
  int chunks;
  int in_class[kSizeClasses];
  int class_start[kSizeClasses];
};

/// Four classes to each doubling.
__device__ int size_class(int chunks) {
  const int shift = std::max(0, static_cast<int>(std::bit_width(static_cast<unsigned>(chunks))) - 3);
  return 4 * shift + (chunks >> shift);
}

/// Calls `visit` with each of this thread's sequences that has work, as one segment.
template <class Visit>
__device__ void for_each_sequence(const Pass& pass, Visit visit) {
  for (int index = static_cast<int>(threadIdx.x); index < pass.in.packing.sequences; index += kThreads) {
    const Segment whole = whole_sequence(pass, index);
    if (whole.end > 0) visit(whole);
  }
}

/// No part is shorter than a processor's fair share of the batch.
__device__ int parts_of(const Pass& pass, const Segment& whole, int all_chunks) {
  if (pass.plan.most_cuts == 0) return 1;
  const std::int64_t share =
      std::int64_t{whole.end} * pass.plan.processors / (std::int64_t{all_chunks} * pass.in.value_heads);
  return part_count(pass.direction, whole.length / kChunk, static_cast<int>(share));
}

__device__ void check_offsets(const Packing& packing, Coverage& coverage) {
  for (int index = static_cast<int>(threadIdx.x); index <= packing.sequences; index += kThreads) {
    if (!offset_is_sound(packing, index)) atomicAdd(&coverage.malformed, 1);
    if (index == packing.sequences) coverage.tokens = offset_at(packing, index);
  }
}

/// The order within a class is arbitrary. No result depends on it.
__device__ void place_segments(const Pass& pass, Tally& tally) {
  const auto class_of = [](const Segment& whole, int parts) { return size_class(whole.end / parts); };
  for_each_sequence(pass, [&](const Segment& whole) { atomicAdd(&tally.chunks, whole.end); });
  __syncthreads();

  for_each_sequence(pass, [&](const Segment& whole) {
    const int parts = parts_of(pass, whole, tally.chunks);
    atomicAdd(&tally.in_class[class_of(whole, parts)], parts);
  });
  __syncthreads();

  if (threadIdx.x < kSizeClasses) {
    int longer = 0;
    for (unsigned other = threadIdx.x + 1; other < kSizeClasses; ++other) longer += tally.in_class[other];
    tally.class_start[threadIdx.x] = longer;
    if (threadIdx.x == 0) tally.counts.segments = longer;
    if (threadIdx.x == kLongestShortSegment) tally.counts.long_segments = longer;
  }
  __syncthreads();

  for_each_sequence(pass, [&](const Segment& whole) {
    const int parts = parts_of(pass, whole, tally.chunks);
    const int place = atomicAdd(&tally.class_start[class_of(whole, parts)], parts);
    const int first_cut = parts > 1 ? atomicAdd(&tally.counts.cuts, parts) : -1;
    Segment segment = whole;
    if (parts > 1) segment.pieces = std::clamp(kPiecesPerSequence / parts, 1, pass.plan.most_pieces);
    const int shortest = whole.end / parts;
    const int longer_parts = whole.end % parts;
    for (int part = 0; part < parts; ++part, segment.begin = segment.end) {
      segment.end = segment.begin + shortest + (part < longer_parts ? 1 : 0);
      if (parts > 1) {
        segment.cut = first_cut + part;
        pass.plan.cuts[segment.cut] = segment;
      }
      pass.plan.segments[place + part] = segment;
    }
  });
}

__global__ void __launch_bounds__(kThreads) plan_segments_kernel(const __grid_constant__ Pass pass) {
  begin_kernel();
  auto& tally = dynamic_shared<Tally>();
  if (threadIdx.x < sizeof tally / sizeof(int)) reinterpret_cast<int*>(&tally)[threadIdx.x] = 0;
  __syncthreads();
  check_offsets(pass.in.packing, tally.counts.coverage);
  __syncthreads();
  if (tally.counts.coverage.malformed == 0) place_segments(pass, tally);
  __syncthreads();

  if (threadIdx.x == 0) *pass.plan.counts = tally.counts;
  if (pass.plan.progress == nullptr) return;
  const int runs = tally.counts.segments * pass.in.value_heads;
  for (int run = static_cast<int>(threadIdx.x); run < runs; run += kThreads) pass.plan.progress[run] = 0;
}

}  // namespace

void plan_segments(const Pass& pass, Stream stream) {
  static_assert(sizeof(Tally) <= kThreads * sizeof(int));
  launch(plan_segments_kernel, "plan_segments", 1, kThreads, sizeof(Tally), stream, pass);
}

}  // namespace gdncheck::kernels::cuda::chunked
