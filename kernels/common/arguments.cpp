#include "kernels/common/arguments.hpp"

#include <unordered_set>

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

void validate_step(const char* op, const Packing& packing, const void* pool, const StateSlots& slots) {
  require(packing.offsets == nullptr && packing.tokens == packing.sequences, op,
          "a decode step takes one token per sequence, and no offsets");
  require(pool != nullptr || slots.count == 0, op, "the states are null");
  require(slots.indices != nullptr || slots.count == packing.tokens, op, "there are ", packing.tokens,
          " tokens but ", slots.count, " states; pass slots");
}

void validate_slots(const char* op, std::int64_t tokens, const StateSlots& slots) {
  std::unordered_set<std::int64_t> taken;
  for (std::int64_t token = 0; token < tokens; ++token) {
    const std::int64_t slot = slot_of(slots, token);
    require(slot < slots.count, op, "token ", token, " has slot ", slot, ", but there are ", slots.count,
            " states");
    require(slot < 0 || taken.insert(slot).second, op, "two tokens have slot ", slot);
  }
}

}  // namespace gdncheck::kernels
