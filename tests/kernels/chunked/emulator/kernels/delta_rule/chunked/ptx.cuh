#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/common/elements.hpp"
#include "tests/kernels/chunked/emulator/block.hpp"

// Stands in for the real ptx.cuh, and for CUDA's built-ins, as the PTX manual describes them.
#undef __grid_constant__
#undef __launch_bounds__
#undef __forceinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __builtin_assume(condition)

namespace gdncheck::kernels::cuda::chunked {

inline const auto& threadIdx = emulator::thread_index;
inline const auto& blockIdx = emulator::block_index;
inline const auto& gridDim = emulator::grid_size;

template <class T>
T opaque(T value) {
  return value;
}

inline void begin_kernel() {}
inline void demand(const std::uint32_t* /*four*/) {}
inline void new_phase() { emulator::exchange({}); }
inline unsigned thread() { return threadIdx.x; }
inline unsigned steady_thread() { return threadIdx.x; }
inline unsigned lane_index() { return threadIdx.x % 32; }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, unsigned lane) {
  return std::bit_cast<T>(emulator::exchange({std::bit_cast<std::uint32_t>(value)})[lane % 32][0]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned bits) {
  return __shfl_sync(mask, value, lane_index() ^ bits);
}

inline unsigned __reduce_max_sync(unsigned /*mask*/, unsigned value) {
  return std::ranges::max(emulator::exchange({value}))[0];
}

inline void __syncwarp() { emulator::exchange({}); }
inline void __syncthreads() { emulator::sync_block(); }
inline int atomicAdd(int* to, int value) { return std::exchange(*to, *to + value); }
inline void atomicMax(int* to, int value) { *to = std::max(*to, value); }
template <class T>
T __ldcg(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* to, T value) {
  *to = value;
}
template <class T>
void __stcg(T* to, T value) {
  *to = value;
}
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline __nv_bfloat162 __hfma2(__nv_bfloat162 a, __nv_bfloat162 b, __nv_bfloat162 c) {
  return __floats2bfloat162_rn(std::fma(float{a.x}, float{b.x}, float{c.x}),
                               std::fma(float{a.y}, float{b.y}, float{c.y}));
}
using emulator::sync_threads;

template <class Layout>
Layout& dynamic_shared() {
  return *static_cast<Layout*>(emulator::shared_memory());
}

template <bool kTranspose>
void load_matrices(std::uint32_t* to, const void* row) {
  emulator::Offer offer{};
  std::memcpy(offer.data(), row, 16);
  const auto& rows = emulator::exchange(offer);
  const unsigned group = lane_index() / 4;
  const unsigned member = lane_index() % 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](unsigned r) {
      return rows[8 * matrix + r][group / 2] >> group % 2 * 16 & 0xffff;
    };
    to[matrix] =
        kTranspose ? element(2 * member) | element(2 * member + 1) << 16 : rows[8 * matrix + group][member];
  }
}

inline std::uint32_t transpose_matrix(std::uint32_t pair) {
  const auto& pairs = emulator::exchange({pair});
  const unsigned group = lane_index() / 4;
  const auto element = [&](unsigned row) { return pairs[4 * row + group / 2][0] >> group % 2 * 16 & 0xffff; };
  return element(lane_index() % 4 * 2) | element(lane_index() % 4 * 2 + 1) << 16;
}

template <class T>
void mma_16x8(float* sum, const std::uint32_t* a, const std::uint32_t* b) {
  using Element = std::conditional_t<std::is_same_v<T, __half>, Half, BFloat16>;
  static float left[16][16];
  static float right[8][16];
  static std::uint64_t unpacked = 0;
  const auto& lanes = emulator::exchange({a[0], a[1], a[2], a[3], b[0], b[1]});
  // Lanes resume one after another, so they can share the unpacking.
  if (std::exchange(unpacked, lanes.serial) != lanes.serial) {
    for (unsigned lane = 0; lane < 32; ++lane) {
      const auto elements = std::bit_cast<std::array<Element, 12>>(lanes[lane]);
      for (unsigned i = 0; i < 8; ++i)
        left[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] = to_float(elements[i]);
      for (unsigned i = 0; i < 4; ++i)
        right[lane / 4][lane % 4 * 2 + i % 2 + i / 2 * 8] = to_float(elements[8 + i]);
    }
  }
  for (unsigned k = 0; k < 16; ++k) {
    for (unsigned i = 0; i < 4; ++i)
      sum[i] += left[lane_index() / 4 + i / 2 * 8][k] * right[lane_index() % 4 * 2 + i % 2][k];
  }
}

inline float fast_rsqrt(float x) { return 1 / std::sqrt(x); }
inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

template <class T>
std::uint32_t larger_magnitudes(std::uint32_t a, std::uint32_t b) {
  using Elements = std::array<std::conditional_t<std::is_same_v<T, __half>, Half, BFloat16>, 2>;
  auto larger = std::bit_cast<Elements>(a);
  const auto other = std::bit_cast<Elements>(b);
  for (int i = 0; i < 2; ++i) {
    if (std::abs(to_float(other[i])) > std::abs(to_float(larger[i]))) larger[i] = other[i];
  }
  return std::bit_cast<std::uint32_t>(larger);
}

struct alignas(8) Barrier {
  std::int16_t expected, missing;
  int rounds;

  void init(int threads) {
    *this = {static_cast<std::int16_t>(threads), static_cast<std::int16_t>(threads), 0};
  }
  void arrive() {
    if (--missing == 0) *this = {expected, expected, rounds + 1};
  }
  void track_async_copies() {}
  void wait(int round) {
    emulator::wait_until([this, round] { return (rounds & 1) != (round & 1); });
  }
};

inline void copy_async(void* to, const void* from, bool present) {
  present ? std::memcpy(to, from, 16) : std::memset(to, 0, 16);
}

inline void prefetch_line(const void* /*from*/) {}
inline void wait_for_copies() {}
inline void store_release(int* to, int value) { *to = value; }
template <class Condition>
void wait_for(const int* from, Condition condition) {
  emulator::wait_until([from, condition] { return condition(*from); });
}

template <class Arguments>
void launch(void (*kernel)(Arguments), const char* /*name*/, int blocks, int threads, int shared_bytes,
            Stream /*stream*/, const Arguments& arguments) {
  emulator::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments); });
}

}  // namespace gdncheck::kernels::cuda::chunked
