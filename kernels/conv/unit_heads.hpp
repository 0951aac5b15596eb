#pragma once

#include "kernels/conv/conv.hpp"

// The fused mixer's conv, whose results for q and k are the delta rule's operands.
namespace gdncheck::kernels::cuda {

inline constexpr int unit_head_size = 128;

/// The first `channels`, an even number of heads, get l2norm and are stored as fp16.
struct UnitHeadRows {
  OutputRows y;
  int channels;
};

/// For 16-bit types, a width of 4, whole cells of eight channels and alignment to 16 bytes.
void conv_with_unit_heads(const ConvInputs& in, const UnitHeadRows& results, void* scratch, Stream stream);

}  // namespace gdncheck::kernels::cuda
