#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "kernels/delta_rule/chunked/mma_backend.cuh"
#include "kernels/delta_rule/chunked/tile_map.hpp"

namespace gdncheck::kernels::cuda::chunked {

/// Products by wgmma and copies by TMA. MmaBackend documents the functions.
struct HopperBackend : HopperPipeline {
  struct Rows {
    CUtensorMap map;
    HeadRows plain;
  };

  static Rows describe(const HeadRows& rows, int heads, std::int64_t tokens) {
    return {
        tokens == 0 ? CUtensorMap{} : tile_map(rows.data, 8L * rows.stride, 8 * rows.width, heads, tokens),
        rows};
  }

  static __device__ __forceinline__ const HeadRows& plain(const Rows& rows) { return rows.plain; }

  template <int kCount>
  static __device__ __forceinline__ void set_registers() {
    constexpr int kAtLaunch = 128;
    if constexpr (kCount > kAtLaunch) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
    if constexpr (kCount < kAtLaunch) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
  }

  template <class... Registers>
  static __device__ __forceinline__ void begin(Registers&... registers) {
    pin(registers...);
    cute::warpgroup_arrive();
  }

  template <class T, class A, class B>
  static __device__ __forceinline__ void add_product(Block& sum, const A& a, const B& b) {
    issue<T>(sum, a, b, ScaleOut::One);
  }

  template <class T, class A, class B>
  static __device__ __forceinline__ void product(Block& result, const A& a, const B& b, bool add = false) {
    issue<T>(result, a, b, add ? ScaleOut::One : ScaleOut::Zero);
  }

  static __device__ __forceinline__ void commit() { cute::warpgroup_commit_batch(); }

  template <int kPending, class... Blocks>
  static __device__ __forceinline__ void wait(Blocks&... blocks) {
    cute::warpgroup_wait<kPending>();
    pin(blocks...);
  }

  static __device__ __forceinline__ void publish_tiles() { cute::tma_store_fence(); }

  template <bool kTranspose>
  struct SquareWriter : Squares<kTranspose> {
    using Squares<kTranspose>::Squares;

    __device__ __forceinline__ void write(int row, int column, const std::uint32_t* pairs) const {
      using Instruction = std::conditional_t<kTranspose, cute::SM90_U16x8_STSM_T, cute::SM90_U32x4_STSM_N>;
      Instruction::copy(pairs[0], pairs[1], pairs[2], pairs[3],
                        *static_cast<cute::uint128_t*>(const_cast<void*>(this->at(row, column))));
    }
  };

  static __device__ __forceinline__ void load_rows(Tile (&tiles)[2], const Rows& from, int token, int head,
                                                   int count, Barrier& landed) {
    if (count == 0 || !cute::elect_one_sync()) return;
    expect_bytes(landed, sizeof tiles);
    unrolled<2>([&](int half) {
      cute::SM90_TMA_LOAD_3D::copy(&from.map, &landed.word, kEvictNormal, &tiles[half], 64 * half, head,
                                   token);
    });
  }

  static __device__ __forceinline__ void load_cells(uint4* to, const void* from, int count, Barrier& landed) {
    if (count == 0 || !cute::elect_one_sync()) return;
    expect_bytes(landed, 16 * count);
    cute::SM90_BULK_COPY_G2S::copy(from, &landed.word, to, 16 * count);
  }

  static __device__ __forceinline__ void finish_loads(Barrier& landed) { landed.arrive(); }

  static __device__ __forceinline__ void prefetch_rows(const Rows& from, int token, int head, int count) {
    if (count == 0 || !cute::elect_one_sync()) return;
    unrolled<2>([&](int half) { cute::SM90_TMA_LOAD_3D::PREFETCH::copy(&from.map, 64 * half, head, token); });
  }

  static __device__ __forceinline__ void prefetch_cells(const void* from, int count) {
    if (count > 0 && cute::elect_one_sync()) cute::SM90_BULK_COPY_G2S::PREFETCH::copy(from, 16 * count);
  }

  static __device__ __forceinline__ void store_rows(const Rows& to, const Tile (&tiles)[2], int token,
                                                    int head, int count) {
    // TMA would write all 64 rows, and so into the next sequence.
    if (count < kChunk) return MmaBackend::store_rows(to.plain, tiles, token, head, count);
    if (!cute::elect_one_sync()) return;
    unrolled<2>(
        [&](int half) { cute::SM90_TMA_STORE_3D::copy(&to.map, &tiles[half], 64 * half, head, token); });
  }

  static __device__ __forceinline__ void store_cells(void* to, const uint4* from, int count) {
    if (count > 0 && cute::elect_one_sync()) cute::SM90_BULK_COPY_S2G::copy(from, to, 16 * count);
  }

  static __device__ __forceinline__ void finish_stores() {
    if (cute::elect_one_sync()) {
      cute::tma_store_arrive();
      cute::tma_store_wait<0>();
    }
    __syncwarp();
  }

 private:
  using Major = cute::SM90::GMMA::Major;
  using ScaleOut = cute::SM90::GMMA::ScaleOut;
  static constexpr std::uint64_t kEvictNormal = 0x1000000000000000;

  static __device__ __forceinline__ void expect_bytes(Barrier& barrier, int bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
                 "r"(bytes)
                 : "memory");
  }

  static __device__ __forceinline__ std::uint32_t start_of(const Tile& tile) {
    return opaque(shared_address(&tile)) / 16;
  }
  static __device__ __forceinline__ std::uint32_t start_of(Transposed view) { return start_of(view.tile); }
  static __device__ __forceinline__ std::uint32_t start_of(const Fragment& /*registers*/) { return 0; }

  /// Describes columns (K) or rows (MN) [16 step, 16 step + 16) of the tile at `start`. Units are 16 bytes.
  template <Major kMajor>
  static __device__ __forceinline__ std::uint64_t descriptor(std::uint32_t start, int step) {
    constexpr std::uint32_t kSwizzle128 = 1U << 30;
    constexpr std::uint32_t kEightRows = 64;
    return bits_as<std::uint64_t>(
        uint2{start + step * (kMajor == Major::K ? 2 : 128), kSwizzle128 | kEightRows});
  }

  template <class Instruction, std::size_t... kIndex, class... Operands>
  static __device__ __forceinline__ void spread(std::index_sequence<kIndex...> /*unused*/, Block& sum,
                                                ScaleOut keep, const Operands&... operands) {
    Instruction::fma(operands..., sum.x[kIndex]..., keep);
  }

  template <class T, class A, class B>
  static __device__ __forceinline__ void issue(Block& sum, const A& a, const B& b, ScaleOut keep) {
    namespace gmma = cute::SM90::GMMA;
    constexpr bool kHalf = std::is_same_v<T, __half>;
    constexpr Major kA = std::is_same_v<A, Transposed> ? Major::MN : Major::K;
    constexpr Major kB = std::is_same_v<B, Transposed> ? Major::K : Major::MN;
    constexpr auto kAll = std::make_index_sequence<2 * kPairs>{};
    const std::uint32_t a_start = start_of(a);
    const std::uint32_t b_start = start_of(b);
    unrolled<4>([&](int step) {
      const ScaleOut old = step == 0 ? keep : ScaleOut::One;
      const std::uint64_t right = descriptor<kB>(b_start, step);
      if constexpr (std::is_same_v<A, Fragment>) {
        const std::uint32_t* left = a.x + 4 * step;
        spread<std::conditional_t<kHalf, gmma::MMA_64x64x16_F32F16F16_RS<kA, kB>,
                                  gmma::MMA_64x64x16_F32BF16BF16_RS<kA, kB>>>(
            kAll, sum, old, left[0], left[1], left[2], left[3], right);
      } else {
        spread<std::conditional_t<kHalf, gmma::MMA_64x64x16_F32F16F16_SS<kA, kB>,
                                  gmma::MMA_64x64x16_F32BF16BF16_SS<kA, kB>>>(
            kAll, sum, old, descriptor<kA>(a_start, step), right);
      }
    });
  }
};

}  // namespace gdncheck::kernels::cuda::chunked
