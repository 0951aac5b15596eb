#pragma once

#include <sstream>
#include <stdexcept>

#include "kernels/common/types.hpp"

namespace gdncheck::kernels {

inline constexpr int largest_head_dim = 256;

/// Throws std::invalid_argument: "[op] " and the parts of `message`.
template <class... Parts>
[[noreturn]] void refuse(const char* op, const Parts&... message) {
  std::ostringstream text;
  ((text << '[' << op << "] ") << ... << message);
  throw std::invalid_argument(text.str());
}

template <class... Parts>
void require(bool condition, const char* op, const Parts&... message) {
  if (!condition) refuse(op, message...);
}

/// Checks the counts, but not the offsets, which may be on the GPU.
void validate_counts(const char* op, const Packing& packing);
/// For offsets in host memory.
void validate_offsets(const char* op, const Packing& packing);

/// Checks a decode step's counts, but not its indices, which may be on the GPU.
void validate_step(const char* op, const Packing& packing, const void* pool, const StateSlots& slots);
/// For indices in host memory.
void validate_slots(const char* op, std::int64_t tokens, const StateSlots& slots);

template <class Element>
void validate_rows(const char* op, const char* name, TokenRows<Element> rows, std::int64_t tokens,
                   std::int64_t width) {
  require(tokens == 0 || rows.data != nullptr, op, name, " is null");
  require(tokens <= 1 || rows.stride >= width, op, "rows of ", name, " hold ", width, " elements but are ",
          rows.stride, " apart");
}

}  // namespace gdncheck::kernels
