#include "kernels/common/arguments.hpp"

#include "kernels/common/packing.hpp"

namespace gdncheck::kernels {

void validate_counts(const char* op, const Packing& packing) {
  require(packing.tokens >= 0 && packing.sequences >= 0, op, "counts must not be negative, but there are ",
          packing.tokens, " tokens in ", packing.sequences, " sequences");
  if (packing.offsets != nullptr || packing.tokens == 0) return;
  require(packing.sequences > 0 && packing.tokens % packing.sequences == 0, op, packing.tokens,
          " tokens do not divide evenly into ", packing.sequences, " sequences; pass offsets");
}

void validate_offsets(const char* op, const Packing& packing) {
  validate_counts(op, packing);
  if (packing.offsets == nullptr) return;
  std::int64_t previous = sequence_start(packing, 0);
  require(previous == 0, op, "offsets must start at 0, but start at ", previous);
  for (std::int64_t index = 1; index <= packing.sequences; ++index) {
    const std::int64_t offset = sequence_start(packing, index);
    require(offset >= previous, op, "offsets must not decrease, but offset ", index, " is ", offset,
            " after ", previous);
    previous = offset;
  }
  require(previous <= packing.tokens, op, "offsets end at ", previous, ", past the ", packing.tokens,
          " tokens");
}

}  // namespace gdncheck::kernels
