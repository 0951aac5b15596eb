#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/launch.cuh"
#include "kernels/common/types.hpp"

// The instructions, from sm_80 on, that CUDA C++ has no name for. The tests' CPU emulator replaces this file.
namespace gdncheck::kernels::cuda::chunked {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Returns `value`, which the compiler then treats as made here.
template <class T>
__device__ __forceinline__ T opaque(T value) {
  if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value)::"memory");
  } else {
    asm volatile("" : "+r"(value)::"memory");
  }
  return value;
}

// Left to itself, the compiler hoists every address and mask that follows from the thread's index out of the
// main loop, then spills them or reads the index again. Either costs hundreds of cycles here. So the index
// lives in named registers, one of which new_phase() appears to change.

/// Must be every kernel's first statement.
__device__ __forceinline__ void begin_kernel() {
  asm volatile(
      ".reg .b32 thread_index, steady_index;\n"
      "mov.u32 thread_index, %tid.x;\n"
      "shfl.sync.bfly.b32 steady_index, thread_index, 0, 31, -1;");
  follow_previous_kernel();
}

/// The whole warp must call this.
__device__ __forceinline__ void new_phase() {
  asm volatile(
      "{ .reg .b32 all; vote.sync.ballot.b32 all, 1, -1; and.b32 thread_index, thread_index, all; }");
}

/// Makes the assembler, which sees through opaque(), have these four ready here. The store never happens.
__device__ __forceinline__ void demand(const std::uint32_t* four) {
  asm volatile(
      "{ .reg .pred never; setp.eq.u32 never, steady_index, -1;\n"
      "@never st.volatile.shared.v4.b32 [steady_index], {%0, %1, %2, %3}; }" ::"r"(four[0]),
      "r"(four[1]), "r"(four[2]), "r"(four[3])
      : "memory");
}

__device__ __forceinline__ unsigned thread() {
  unsigned index;
  asm volatile("mov.u32 %0, thread_index;" : "=r"(index));
  return index;
}

/// The same as thread(), for the few addresses that are worth a register each.
__device__ __forceinline__ unsigned steady_thread() {
  unsigned index;
  asm volatile("mov.u32 %0, steady_index;" : "=r"(index));
  return index;
}

template <class Layout>
__device__ __forceinline__ Layout& dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char bytes[];
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // The compiler would work the address out again and again, from the block's place in a cluster.
  constexpr std::uint32_t kAfterReserved = 1024;
  if (shared_address(bytes) != kAfterReserved) __trap();
  return *static_cast<Layout*>(__cvta_shared_to_generic(kAfterReserved));
#else
  return *reinterpret_cast<Layout*>(bytes);
#endif
}

/// Four 8x8 matrices, whose rows lanes 0-7, 8-15, 16-23 and 24-31 point at.
template <bool kTranspose>
__device__ __forceinline__ void load_matrices(std::uint32_t* to, const void* row) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

__device__ __forceinline__ std::uint32_t transpose_matrix(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// sum (16x8) += a (16x16) b (16x8), by one warp.
template <class T>
__device__ __forceinline__ void mma_16x8(float* sum, const std::uint32_t* a, const std::uint32_t* b) {
#define GDNCHECK_MMA(type)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, __half>) {
    GDNCHECK_MMA("f16");
  } else {
    GDNCHECK_MMA("bf16");
  }
#undef GDNCHECK_MMA
}

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float fast_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Of each pair of 16-bit elements, the larger magnitude with any sign. Ignores NaN.
template <class T>
__device__ __forceinline__ std::uint32_t larger_magnitudes(std::uint32_t a, std::uint32_t b) {
#if __CUDA_ARCH__ >= 860
#define GDNCHECK_MAX(type) asm("max.xorsign.abs." type " %0, %0, %1;" : "+r"(a) : "r"(b))
#else
#define GDNCHECK_MAX(type) asm("max." type " %0, %0, %1;" : "+r"(a) : "r"(b & 0x7fff7fff))
#endif
  if constexpr (std::is_same_v<T, __half>) {
    GDNCHECK_MAX("f16x2");
  } else {
    GDNCHECK_MAX("bf16x2");
  }
#undef GDNCHECK_MAX
  return a;
}

/// Meets `threads` threads at hardware barrier `id`.
__device__ __forceinline__ void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// A barrier in shared memory that threads can arrive at without waiting. Round n ends at its nth completion.
struct Barrier {
  std::uint64_t word;

  __device__ __forceinline__ void init(int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(threads) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this))
                 : "memory");
  }

  /// Keeps the round open until this thread's copy_async calls have landed.
  __device__ __forceinline__ void track_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// Only parity is compared, so the next round must be unable to end first. Round -1 has always ended.
  __device__ __forceinline__ void wait(int round) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again:\n"
#if __CUDA_ARCH__ >= 900
        "mbarrier.try_wait.parity.shared.b64 ended, [%0], %1, 1000000;\n"
#else
        "mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;\n"
        "@!ended nanosleep.u32 20;\n"
#endif
        "@!ended bra again; }" ::"r"(shared_address(this)),
        "r"(round & 1)
        : "memory");
  }
};

/// Copies 16 bytes to shared memory, or writes zeros there without reading.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copy_async calls.
__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Brings 128 bytes into the L2 cache.
__device__ __forceinline__ void prefetch_line(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

__device__ __forceinline__ void store_release(int* to, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

/// By a whole warp. Pairs with store_release.
template <class Condition>
__device__ __forceinline__ void wait_for(const int* from, Condition condition) {
  for (int seen;; __nanosleep(100)) {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(from) : "memory");
    if (__all_sync(0xffffffff, condition(seen))) return;
  }
}

template <class Arguments>
void launch(void (*kernel)(Arguments), const char* name, int blocks, int threads, int shared_bytes,
            Stream stream, const Arguments& arguments) {
  if (shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes), name);
  }
  cuda::launch(name, kernel, {dim3(blocks), dim3(threads), static_cast<std::size_t>(shared_bytes)}, stream,
               arguments);
}

}  // namespace gdncheck::kernels::cuda::chunked
