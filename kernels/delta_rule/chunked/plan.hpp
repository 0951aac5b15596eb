#pragma once

#include "kernels/delta_rule/chunked/workspace.hpp"

// The small kernels around the replay kernel, in the order in which they run.
namespace gdncheck::kernels::cuda::chunked {

/// Checks the offsets, cuts long sequences and sorts the segments.
void plan_segments(const Pass& pass, Stream stream);

/// Finds how much of each cut segment each head must replay.
void plan_replays(const Pass& pass, Stream stream);

/// Carries states from piece to piece, which leaves the state at every cut in Plan::residues.
void chain_pieces(const Pass& pass, Stream stream);

}  // namespace gdncheck::kernels::cuda::chunked
