#pragma once

// For clang-tidy, whose host-only mode lacks this intrinsic of nvcc's.
__device__ void __stcs(uint4* to, uint4 value);  // NOLINT(bugprone-reserved-identifier)
