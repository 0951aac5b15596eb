#pragma once

#include "kernels/delta_rule/chunked/feed.cuh"

// Which warps of a block do what. Each role takes one step for each task, until it is told to stop.
namespace gdncheck::kernels::cuda::chunked {

/// Warpgroups 0 and 1 each carry half of the state's value columns, and 2 makes the scores. The first warp of
/// the last one feeds the block, and its other three convert the inputs.
template <class Kernel>
__device__ __forceinline__ void run_roles(const typename Kernel::Arguments& arguments) {
  using Backend = typename Kernel::Backend;
  const unsigned warp = uniform_warp();
  const typename Kernel::Context context{arguments, arguments.pass, dynamic_shared<typename Kernel::Shared>(),
                                         static_cast<int>(warp % 4)};
  if (threadIdx.x == 0) {
    context.init_barriers();
    Backend::publish_tiles();
  }
  __syncthreads();

  if (warp < 8) {
    Backend::template set_registers<Kernel::kStateRegisters>();
    return Kernel{context}.carry_state(static_cast<int>(warp / 4));
  }
  const bool feeds = warp % 4 == 0;
  typename Kernel::Scores scores{context};
  typename Kernel::Inputs inputs{context};
  Feed<typename Kernel::Inputs> feed;
  if constexpr (Backend::kGroups == 3) {
    bool feeding = feeds;
    if (feeds) feed.start(arguments.pass);
    bool more = true;
    for (int n = 0; more || feeding; ++n) {
      if (feeding) feeding = feed.step(inputs, n);
      if (!feeds) inputs.convert(n);
      more = more && scores.step(n);
      if (!feeds) inputs.follow_up(n, more);
    }
  } else if (warp < 12) {
    Backend::template set_registers<512 - 2 * Kernel::kStateRegisters - Kernel::kInputRegisters>();
    for (int n = 0; scores.step(n);) ++n;
    return;
  } else {
    Backend::template set_registers<Kernel::kInputRegisters>();
    if (feeds) feed.start(arguments.pass);
    for (int n = 0; feeds && feed.step(inputs, n);) ++n;
    bool more = !feeds;
    for (int n = 0; more; ++n) {
      more = inputs.convert(n);
      inputs.follow_up(n, more);
    }
  }
  if (warp % 4 == 1) inputs.fill_uncovered();
}

}  // namespace gdncheck::kernels::cuda::chunked
