#pragma once

#include <malloc.h>

namespace gdncheck::references {

/// For a program's start. By default glibc gives each slab's temporaries back to the system and faults them
/// in again, which costs the oracle a fifth of its time on a CPU.
inline void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

}  // namespace gdncheck::references
