#include "harness/subjects/poison.hpp"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <malloc.h>

namespace gdncheck {
namespace {

constexpr std::int64_t kSmallestBlock = 512;
constexpr std::int64_t kLargestBlock = std::int64_t{1} << 32;
constexpr std::int64_t kSmallPoolBlock = 1 << 20;  // the caching allocator keeps blocks up to this size apart

std::int64_t reserved_bytes(at::Device device) {
  return at::accelerator::getDeviceStats(device.index()).reserved_bytes[0].current;
}

/// Takes every block that the caching allocator holds free, largest first, fills it and gives it back.
void fill_cached_blocks(at::Device device, Fill fill) {
  const auto stats = at::accelerator::getDeviceStats(device.index());
  std::int64_t unused = stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
  std::vector<at::Tensor> taken;
  for (std::int64_t size = kLargestBlock; size >= kSmallestBlock; size /= size > kSmallPoolBlock ? 2 : 4) {
    for (const std::int64_t reserved = reserved_bytes(device);
         size <= unused && reserved_bytes(device) == reserved;) {
      try {
        taken.push_back(at::empty({size}, at::dtype(at::kByte).device(device)).fill_(static_cast<int>(fill)));
      } catch (const c10::OutOfMemoryError&) {
        break;
      }
      if (reserved_bytes(device) == reserved) unused -= size;
    }
  }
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
