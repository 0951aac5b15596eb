#pragma once

#include <array>
#include <cstdint>
#include <functional>

// Runs a CUDA grid on the CPU, one block at a time, with a fiber for each thread. Warps take turns in a
// random order, which brings out missing barriers.
namespace gdncheck::emulator {

struct Index {
  unsigned x = 0;
};
inline Index thread_index, block_index, grid_size;

/// Throws if the threads deadlock. Shared memory starts full of NaN.
void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel);

void* shared_memory();

/// Lets the other threads run until `ready` holds.
void wait_until(const std::function<bool()>& ready);

void sync_threads(int id, int threads);
void sync_block();

using Offer = std::array<std::uint32_t, 6>;

struct Offers : std::array<Offer, 32> {
  std::uint64_t serial;  // of the meeting
};

/// Meets the rest of the warp, and returns what each lane offered.
const Offers& exchange(const Offer& offer);

}  // namespace gdncheck::emulator
