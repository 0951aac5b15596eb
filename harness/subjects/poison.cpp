#include "harness/subjects/poison.hpp"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <malloc.h>

namespace gdncheck {
namespace {

constexpr std::int64_t kSmallestBlock = 512;
constexpr std::int64_t kLargestBlock = 1 << 24;  // small, since a block that fits nowhere grows the cache
constexpr std::int64_t kLeastCached = 1 << 27;

std::int64_t unused_bytes(at::Device device) {
  const auto stats = at::accelerator::getDeviceStats(device.index());
  return stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
}

/// Takes every block that the caching allocator holds free, largest first, fills it and gives it back.
void fill_cached_blocks(at::Device device, Fill fill) try {
  const auto bytes = at::dtype(at::kByte).device(device);
  std::ignore = at::empty({kLeastCached}, bytes);  // a first run, too, must find stale memory
  std::vector<at::Tensor> taken;
  for (std::int64_t size = kLargestBlock; size >= kSmallestBlock; size /= 4) {
    // The unused bytes stop falling when the cache has had to grow.
    for (std::int64_t unused = unused_bytes(device); size <= unused;) {
      taken.push_back(at::empty({size}, bytes).fill_(static_cast<int>(fill)));
      const std::int64_t before = std::exchange(unused, unused_bytes(device));
      if (unused >= before) break;
    }
  }
} catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): all that could be filled has been
}

}  // namespace

PoisonedMemory::PoisonedMemory(at::Device device, Fill fill) {
  if (device.is_cuda()) {
    fill_cached_blocks(device, fill);
  } else {
    // glibc fills new blocks with the complement of the low byte, if the value is not zero.
    mallopt(M_PERTURB, 0x1ff - static_cast<int>(fill));
  }
}

PoisonedMemory::~PoisonedMemory() { mallopt(M_PERTURB, 0); }

void release_cached_memory(at::Device device) {
  if (device.is_cuda()) at::accelerator::emptyCache();
}

}  // namespace gdncheck
