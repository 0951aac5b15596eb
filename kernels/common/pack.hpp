#pragma once

#include <array>
#include <cstring>

#include "kernels/common/elements.hpp"

namespace gdncheck::kernels {

template <int Lanes>
using Floats = std::array<float, Lanes>;

/// Neighbouring elements that move together. On the GPU that is one access, so their address must be
/// aligned like the pack.
template <class Element, int Lanes>
struct alignas(sizeof(Element) * Lanes < 16 ? sizeof(Element) * Lanes : 16) Pack {
#ifdef __CUDACC__
  // A GPU register holds two 16-bit elements, and converts both in one instruction.
  static constexpr bool paired = sizeof(Element) == 2 && Lanes > 1;
#else
  static constexpr bool paired = false;
#endif
  std::array<std::conditional_t<paired, std::uint32_t, Element>, paired ? Lanes / 2 : Lanes> words;

  GDNCHECK_PORTABLE static Pack read(const Element* source) {
#ifdef __CUDA_ARCH__
    return *reinterpret_cast<const Pack*>(source);
#else
    Pack pack;
    std::memcpy(&pack, source, sizeof(pack));
    return pack;
#endif
  }

  GDNCHECK_PORTABLE float operator[](int lane) const {
    if constexpr (paired && std::is_same_v<Element, BFloat16>) {
      return std::bit_cast<float>(lane % 2 == 0 ? words[lane / 2] << 16U : words[lane / 2] & 0xffff0000U);
    } else if constexpr (paired) {
      return to_float(Half{static_cast<std::uint16_t>(words[lane / 2] >> (lane % 2 * 16))});
    } else {
      return to_float(words[lane]);
    }
  }

  GDNCHECK_PORTABLE Floats<Lanes> floats() const {
    Floats<Lanes> values;
    GDNCHECK_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = (*this)[lane];
    return values;
  }

  GDNCHECK_PORTABLE static Pack rounded(const Floats<Lanes>& values) {
    Pack pack;
    GDNCHECK_UNROLL
    for (int word = 0; word < static_cast<int>(pack.words.size()); ++word) {
      if constexpr (!paired) pack.words[word] = round_to<Element>(values[word]);
#ifdef __CUDACC__
      if constexpr (paired && std::is_same_v<Element, Half>) {
        const __half2_raw pair = __floats2half2_rn(values[2 * word], values[2 * word + 1]);
        pack.words[word] = pair.x | std::uint32_t{pair.y} << 16U;
      } else if constexpr (paired) {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(values[2 * word], values[2 * word + 1]);
        pack.words[word] = pair.x | std::uint32_t{pair.y} << 16U;
      }
#endif
    }
    return pack;
  }

  GDNCHECK_PORTABLE static void write(Element* target, const Floats<Lanes>& values) {
#ifdef __CUDA_ARCH__
    *reinterpret_cast<Pack*>(target) = rounded(values);
#else
    for (int lane = 0; lane < Lanes; ++lane) target[lane] = round_to<Element>(values[lane]);
#endif
  }
};

/// Whether every row starts on a multiple of `bytes`.
template <class Element, class Data>
bool rows_are_aligned(TokenRows<Data> rows, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(rows.data) % bytes == 0 &&
         rows.stride * sizeof(Element) % bytes == 0;
}

template <class Element>
GDNCHECK_PORTABLE const Element* row_of(InputRows rows, std::int64_t token) {
  return static_cast<const Element*>(rows.data) + token * rows.stride;
}

template <class Element>
GDNCHECK_PORTABLE Element* row_of(OutputRows rows, std::int64_t token) {
  return static_cast<Element*>(rows.data) + token * rows.stride;
}

}  // namespace gdncheck::kernels
