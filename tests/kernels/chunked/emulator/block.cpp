#include "tests/kernels/chunked/emulator/block.hpp"

#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace gdncheck::emulator {
namespace {

using boost::context::fiber;

struct Meeting {
  int arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Meeting meeting;
  std::array<Offers, 2> offers;  // a lane can be one round ahead of the others
};

struct Thread {
  fiber paused;
  const std::function<bool()>* ready = nullptr;
};

struct Block {
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::array<Meeting, 16> barriers;
  fiber scheduler;
};

struct alignas(1024) SharedMemory {
  std::array<char, std::size_t{228} * 1024> bytes;
};

Block* running = nullptr;
SharedMemory shared;

void meet(Meeting& meeting, int threads) {
  const unsigned round = meeting.round;
  if (++meeting.arrived == threads) meeting = {0, round + 1};
  wait_until([&meeting, round] { return meeting.round != round; });
}

/// Returns whether any lane could run.
bool take_turn(Block& block, std::size_t warp) {
  bool moved = false;
  for (std::size_t index = 32 * warp; index < 32 * (warp + 1); ++index) {
    Thread& thread = block.threads[index];
    if (!thread.paused || (thread.ready != nullptr && !(*thread.ready)())) continue;
    thread_index.x = index;
    thread.paused = std::move(thread.paused).resume();
    moved = true;
  }
  return moved;
}

void run_block(int threads, const std::function<void()>& kernel) {
  constexpr std::size_t stack_bytes = std::size_t{64} * 1024;
  static std::mt19937 random(1);
  Block block{std::vector<Thread>(threads), std::vector<Warp>(threads / 32)};
  running = &block;
  int live = threads;
  for (Thread& thread : block.threads) {
    thread.paused =
        fiber(std::allocator_arg, boost::context::fixedsize_stack(stack_bytes), [&](fiber&& from) {
          block.scheduler = std::move(from);
          kernel();
          --live;
          return std::move(block.scheduler);
        });
  }
  while (live > 0) {
    bool moved = false;
    const std::size_t first = random();
    for (std::size_t step = 0; step < block.warps.size() && !moved; ++step) {
      // Long turns let one warp get as far ahead as the barriers allow.
      auto turns = 1U << random() % 10;
      while (turns-- > 0 && take_turn(block, (first + step) % block.warps.size())) moved = true;
    }
    if (!moved) throw std::runtime_error("the emulated block is deadlocked");
  }
}

}  // namespace

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  grid_size.x = blocks;
  for (block_index.x = 0; block_index.x < grid_size.x; ++block_index.x) {
    std::memset(&shared, 0xff, shared_bytes);
    run_block(threads, kernel);
  }
}

void* shared_memory() { return &shared; }

void wait_until(const std::function<bool()>& ready) {
  running->threads[thread_index.x].ready = &ready;
  fiber from = std::move(running->scheduler).resume();
  running->scheduler = std::move(from);
}

void sync_threads(int id, int threads) { meet(running->barriers.at(id), threads); }

void sync_block() { sync_threads(0, static_cast<int>(running->threads.size())); }

const Offers& exchange(const Offer& offer) {
  static std::uint64_t serial = 0;
  Warp& warp = running->warps[thread_index.x / 32];
  auto& offers = warp.offers[warp.meeting.round % 2];
  offers[thread_index.x % 32] = offer;
  offers.serial = ++serial;
  meet(warp.meeting, 32);
  return offers;
}

}  // namespace gdncheck::emulator
