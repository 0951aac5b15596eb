#pragma once

#include <algorithm>

#include "kernels/common/pack.hpp"
#include "kernels/common/packing.hpp"
#include "kernels/conv/conv.hpp"

namespace gdncheck::kernels {

/// Each strip leaves [channels, width] sums for d_weight, then [channels] for d_bias if that is wanted.
GDNCHECK_PORTABLE std::int64_t conv_partial_floats(const ConvInputs& in, bool with_bias) {
  return std::int64_t{in.channels} * (in.width + (with_bias ? 1 : 0));
}

/// Where the sums of those partials go.
inline std::array<Sums, 2> conv_sums(const ConvInputs& in, const ConvGradients& gradients) {
  return {{{gradients.d_weight, conv_partial_floats(in, false), gradients.d_weight_dtype},
           {gradients.d_bias, gradients.d_bias == nullptr ? 0 : in.channels, gradients.d_weight_dtype}}};
}

/// For each row of a strip and those within the conv's reach of it: how many rows of its sequence come before
/// it. With this table a strip never stops at a boundary to read offsets.
template <int MostRows>
struct RowDepths {
  static constexpr int reach = largest_conv_width - 1;  // also the largest depth that is told apart

  /// Fills every `step`th entry, from `start`.
  GDNCHECK_PORTABLE void find(const Packing& packing, std::int64_t first, int rows, int start = 0,
                              int step = 1) {
    const std::int64_t left = sequence_start(packing, packing.sequences) - first;
    const auto inside = static_cast<int>(std::clamp<std::int64_t>(left, 0, rows + reach));
    if (start == 0) covered = inside;
    for (int index = start; inside > 0 && index < reach + inside; index += step) {
      const std::int64_t row = std::max<std::int64_t>(first - reach + index, 0);
      const std::int64_t depth = row - sequence_start(packing, sequence_of(packing, row));
      depths[index] = static_cast<std::int16_t>(depth < reach ? depth : reach);
    }
  }

  /// `row` counts from the strip's first.
  GDNCHECK_PORTABLE int operator[](int row) const { return depths[row + reach]; }

  std::array<std::int16_t, MostRows + 2 * reach> depths;
  int covered;  // rows from here on belong to no sequence, and have no entry
};

/// One thread's share of the convolution, on the CPU or the GPU: `Lanes` channels of `rows` rows from
/// `first`, with a sliding window in registers. `Taps` is the width if that is 4, and otherwise the largest
/// width, whose oldest taps go unused.
template <class Element, int Taps, int Lanes>
class ConvStrip {
 public:
  GDNCHECK_PORTABLE ConvStrip(const ConvInputs& in, int channel, std::int64_t first, int rows)
      : in_(in),
        channel_(channel),
        first_(first),
        rows_(rows),
        rows_before_(first < Taps - 1 ? static_cast<int>(first) : Taps - 1) {}

  template <template <class, int, int> class Stream>
  GDNCHECK_PORTABLE auto forward_stream() const {
    return Stream<Element, Lanes, 1>({in_.x}, channel_, first_ - rows_before_, rows_before_ + rows_);
  }

  template <template <class, int, int> class Stream>
  GDNCHECK_PORTABLE auto backward_stream(InputRows dy) const {
    const auto rows = static_cast<int>(std::min<std::int64_t>(rows_ + Taps - 1, in_.packing.tokens - first_));
    return Stream<Element, Lanes, 2>({in_.x, dy}, channel_, first_ - rows_before_, rows_before_ + rows);
  }

  GDNCHECK_PORTABLE void read_weights() {
    with_elements(in_.weight, in_.weight_dtype, [&]<class Weight>(const Weight* weight) {
      if constexpr (Taps == 4) {
        const auto all = Pack<Weight, Taps * Lanes>::read(weight + weight_index(0, 0));
        for_taps(
            [&](int tap) { for_lanes([&](int lane) { weights_[tap][lane] = all[lane * Taps + tap]; }); });
      } else {
        for_taps([&](int tap) {
          for_lanes([&](int lane) { weights_[tap][lane] = to_float(weight[weight_index(tap, lane)]); });
        });
      }
      if (in_.bias == nullptr) return;
      for_lanes(
          [&](int lane) { bias_[lane] = to_float(static_cast<const Weight*>(in_.bias)[channel_ + lane]); });
    });
  }

  template <class Stream, class Depths>
  GDNCHECK_PORTABLE void forward(Stream& stream, const Depths& depths, OutputRows y) {
    forward(stream, depths, y, [](Element* target, const Values& result) { Packed::write(target, result); });
  }

  template <class Stream, class Depths, class Write>
  GDNCHECK_PORTABLE void forward(Stream& stream, const Depths& depths, OutputRows y, Write write) {
    open_window(stream, depths);
    Element* target = row_of<Element>(y, first_) + channel_;
    const int covered = std::min(rows_, depths.covered);
    for_rows(covered, depths, [&](int row, int depth, const void* states) {
      take(row, depth, states, stream.next()[0]);
      Values result = convolve();
      if (in_.silu) for_lanes([&](int lane) { result[lane] = silu(result[lane]); });
      write(target, result);
      target += y.stride;
    });
    fill(y, covered, {});
  }

  /// Leaves this strip's share of the weight and bias gradients in `partial`.
  template <class Stream, class Depths>
  GDNCHECK_PORTABLE void backward(Stream& stream, const Depths& depths, const ConvGradients& gradients,
                                  float* partial) {
    open_window(stream, depths);
    Window d_weights{};
    Values d_bias{};
    Window pending{};  // the gradients of the window's rows; each is complete when it leaves
    Element* target = row_of<Element>(gradients.dx, first_) + channel_;
    const auto finish_oldest = [&](int row) {
      if (row >= Taps - 1) {
        Packed::write(target, pending[0]);
        target += gradients.dx.stride;
      }
      slide(pending, {});
    };
    const int covered = std::min(rows_ + Taps - 1, depths.covered);
    for_rows(covered, depths, [&](int row, int depth, const void* states) {
      const auto [x, dy] = stream.next();
      take(row, depth, states, x);
      const Values sum = convolve();
      Values d_sum = dy.floats();
      if (in_.silu) for_lanes([&](int lane) { d_sum[lane] *= silu_slope(sum[lane]); });
      for_taps([&](int tap) {
        if (tap == Taps - 1 || Taps - 1 - tap <= depth) add_product(pending[tap], weights_[tap], d_sum);
      });
      if (row < rows_) {
        for_taps([&](int tap) { add_product(d_weights[tap], window_[tap], d_sum); });
        for_lanes([&](int lane) { d_bias[lane] += d_sum[lane]; });
      }
      finish_oldest(row);
    });
    GDNCHECK_NO_UNROLL
    for (int row = covered; row < rows_ + Taps - 1; ++row) finish_oldest(row);
    write_partial(gradients, d_weights, d_bias, partial);
  }

  /// The answers to malformed offsets.
  GDNCHECK_PORTABLE void spoil(OutputRows results) const { fill(results, 0, nans()); }

  GDNCHECK_PORTABLE void spoil(const ConvGradients& gradients, float* partial) const {
    spoil(gradients.dx);
    Window d_weights{};
    for_taps([&](int tap) { d_weights[tap] = nans(); });
    write_partial(gradients, d_weights, nans(), partial);
  }

 private:
  using Packed = Pack<Element, Lanes>;
  using Values = Floats<Lanes>;
  using Window = std::array<Values, Taps>;

  template <class Function>
  GDNCHECK_PORTABLE static void for_lanes(Function function) {
    GDNCHECK_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) function(lane);
  }

  GDNCHECK_PORTABLE static Values nans() {
    Values values;
    for_lanes([&](int lane) { values[lane] = NAN; });
    return values;
  }

  GDNCHECK_PORTABLE int unused_taps() const { return Taps == 4 ? 0 : Taps - in_.width; }

  template <class Function>
  GDNCHECK_PORTABLE void for_taps(Function function) const {
    GDNCHECK_UNROLL
    for (int tap = 0; tap < Taps; ++tap) {
      if (tap >= unused_taps()) function(tap);
    }
  }

  /// Calls `function(row, depth, initial states)`. A GPU takes a window's length of rows at once where no
  /// state has to be read: they overlap, and sliding the window then moves no registers.
  template <class Depths, class Function>
  GDNCHECK_PORTABLE void for_rows(int count, const Depths& depths, Function function) const {
    GDNCHECK_NO_UNROLL
    for (int row = 0; row < count;) {
#ifdef __CUDA_ARCH__
      GDNCHECK_NO_UNROLL
      for (; Taps == 4 && row + Taps <= count && depths[row + Taps - 1] >= 2 * (Taps - 1); row += Taps) {
        GDNCHECK_UNROLL
        for (int step = 0; step < Taps; ++step) function(row + step, Taps - 1, nullptr);
      }
      if (Taps == 4 && row + Taps <= count && in_.initial_state == nullptr) {
        GDNCHECK_UNROLL
        for (int step = 0; step < Taps; ++step, ++row) function(row, depths[row], nullptr);
        continue;
      }
      if (row == count) return;
#endif
      function(row, depths[row], in_.initial_state);
      ++row;
    }
  }

  GDNCHECK_PORTABLE static void add_product(Values& sum, const Values& left, const Values& right) {
    for_lanes([&](int lane) { sum[lane] += left[lane] * right[lane]; });
  }

  GDNCHECK_PORTABLE static void slide(Window& window, const Values& newest) {
    GDNCHECK_UNROLL
    for (int tap = 0; tap + 1 < Taps; ++tap) window[tap] = window[tap + 1];
    window[Taps - 1] = newest;
  }

  GDNCHECK_PORTABLE std::int64_t weight_index(int tap, int lane) const {
    return std::int64_t{channel_ + lane} * (Taps - unused_taps()) + tap - unused_taps();
  }

  GDNCHECK_PORTABLE Values convolve() const {
    Values sum = bias_;
    for_taps([&](int tap) { add_product(sum, weights_[tap], window_[tap]); });
    return sum;
  }

  /// Moves the window on to `row`, whose values are `x`.
  GDNCHECK_PORTABLE void take(int row, int depth, const void* states, const Packed& x) {
    slide(window_, x.floats());
    if (depth > 0) return;
    const auto* state = static_cast<const Element*>(states);
    const int kept = Taps - 1 - unused_taps();
    if (state != nullptr) state += (sequence_of(in_.packing, first_ + row) * in_.channels + channel_) * kept;
    for_taps([&](int tap) {
      if (tap == Taps - 1) return;
      window_[tap] = {};
      if (state != nullptr)
        for_lanes([&](int lane) { window_[tap][lane] = to_float(state[lane * kept + tap - unused_taps()]); });
    });
  }

  template <class Stream, class Depths>
  GDNCHECK_PORTABLE void open_window(Stream& stream, const Depths& depths) {
    GDNCHECK_NO_UNROLL
    for (int row = -rows_before_; row < 0 && depths.covered > 0; ++row)
      take(row, depths[row], in_.initial_state, stream.next()[0]);
  }

  GDNCHECK_PORTABLE void fill(OutputRows results, int from, const Values& values) const {
    GDNCHECK_NO_UNROLL
    for (int row = from; row < rows_; ++row)
      Packed::write(row_of<Element>(results, first_ + row) + channel_, values);
  }

  GDNCHECK_PORTABLE void write_partial(const ConvGradients& gradients, const Window& d_weights,
                                       const Values& d_bias, float* partial) const {
    for_lanes([&](int lane) {
      if constexpr (Taps == 4) {
        Pack<float, 4>::write(partial + weight_index(0, lane), {d_weights[0][lane], d_weights[1][lane],
                                                                d_weights[2][lane], d_weights[3][lane]});
      } else {
        for_taps([&](int tap) { partial[weight_index(tap, lane)] = d_weights[tap][lane]; });
      }
    });
    if (gradients.d_bias != nullptr)
      Pack<float, Lanes>::write(partial + conv_partial_floats(in_, false) + channel_, d_bias);
  }

  const ConvInputs& in_;
  int channel_;
  std::int64_t first_;
  int rows_;
  int rows_before_;
  Window weights_{};
  Values bias_{};
  Window window_{};  // the newest row last
};

}  // namespace gdncheck::kernels
