#pragma once

#include "harness/subjects/subject.hpp"

namespace gdncheck {

/// While this lives, newly allocated tensors start out full of `fill`, where they would hold stale values
/// that often happen to be harmless.
class PoisonedMemory {
 public:
  PoisonedMemory(at::Device device, Fill fill);
  PoisonedMemory(const PoisonedMemory&) = delete;
  PoisonedMemory& operator=(const PoisonedMemory&) = delete;
  ~PoisonedMemory();
};

/// Gives the GPU memory that this process has cached back to the driver, for another process to use.
void release_cached_memory(at::Device device);

}  // namespace gdncheck
