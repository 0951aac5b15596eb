#pragma once

#include <algorithm>

#include "kernels/common/pack.hpp"
#include "kernels/common/packing.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/conv/row_stream.hpp"

namespace gdncheck::kernels {

/// Each strip leaves [channels, width] sums for d_weight, then [channels] for d_bias.
GDNCHECK_PORTABLE std::int64_t conv_partial_floats(const ConvInputs& in) {
  return std::int64_t{in.channels} * (in.width + 1);
}

inline std::size_t conv_state_bytes(const ConvInputs& in) {
  return in.packing.sequences * in.channels * (in.width - 1) * size_of(in.dtype);
}

/// One thread's share of the convolution, on the CPU or the GPU: `Lanes` channels over a run of rows, with a
/// sliding window in registers. `Taps` is the width if that is 4, and otherwise the largest width, whose
/// oldest taps go unused.
template <class Element, int Taps, int Lanes, template <class, int, int> class Stream = RowStream>
class ConvStrip {
 public:
  GDNCHECK_PORTABLE ConvStrip(const ConvInputs& in, int channel) : in_(in), channel_(channel) {
    with_elements(in.weight, in.weight_dtype, [&]<class Weight>(const Weight* weight) {
      for_taps([&](int tap) {
        for_lanes([&](int lane) { weights_[tap][lane] = to_float(weight[weight_index(tap, lane)]); });
      });
      if (in.bias == nullptr) return;
      for_lanes(
          [&](int lane) { bias_[lane] = to_float(static_cast<const Weight*>(in.bias)[channel + lane]); });
    });
  }

  GDNCHECK_PORTABLE void forward(std::int64_t first, std::int64_t last, OutputRows y) {
    Stream<Element, Lanes, 1> stream({in_.x}, channel_, first, static_cast<int>(last - first));
    for_pieces(first, last, y, [&](const Piece& piece) {
      Element* target = row_of<Element>(y, piece.first) + channel_;
      repeat(piece.last - piece.first, [&] {
        Values result = convolve(stream.next()[0]);
        if (in_.silu) for_lanes([&](int lane) { result[lane] = silu(result[lane]); });
        Packed::write(target, result);
        target += y.stride;
      });
    });
  }

  /// Leaves this strip's share of the weight and bias gradients in `partial`.
  GDNCHECK_PORTABLE void backward(std::int64_t first, std::int64_t last, const ConvGradients& gradients,
                                  float* partial) {
    const std::int64_t readable = std::min(last + Taps - 1, in_.packing.tokens);
    Stream<Element, Lanes, 2> stream({in_.x, gradients.dy}, channel_, first,
                                     static_cast<int>(readable - first));
    Window d_weights{};
    Values d_bias{};
    for_pieces(first, last, gradients.dx, [&](const Piece& piece) {
      // A row's gradient is complete once the window has passed it, up to Taps - 1 rows after the piece.
      Window pending{};
      const auto spread = [&](bool own_row) {
        const auto [x, dy] = stream.next();
        const Values sum = convolve(x);
        Values d_sum = dy.floats();
        if (in_.silu) for_lanes([&](int lane) { d_sum[lane] *= silu_slope(sum[lane]); });
        for_taps([&](int tap) { add_product(pending[tap], weights_[tap], d_sum); });
        if (!own_row) return;
        for_taps([&](int tap) { add_product(d_weights[tap], window_[tap], d_sum); });
        for_lanes([&](int lane) { d_bias[lane] += d_sum[lane]; });
      };
      // The first and last Taps - 1 steps need care; those between are all alike.
      const int rows = static_cast<int>(piece.last - piece.first);
      const int readable_rows =
          static_cast<int>(std::min<std::int64_t>(piece.end - piece.first, rows + Taps - 1));
      Element* target = row_of<Element>(gradients.dx, piece.first) + channel_;
      const auto finish_oldest = [&] {
        Packed::write(target, pending[0]);
        target += gradients.dx.stride;
        slide(pending, {});
      };
      GDNCHECK_UNROLL
      for (int step = 0; step < Taps - 1; ++step) {
        if (step < readable_rows) spread(step < rows);
        write_state_gradient(gradients, piece, Taps - 1 - step, pending[0]);
        slide(pending, {});
      }
      repeat(rows - (Taps - 1), [&] {
        spread(true);
        finish_oldest();
      });
      GDNCHECK_UNROLL
      for (int extra = 0; extra < Taps - 1; ++extra) {
        if (rows + extra < Taps - 1) continue;
        if (rows + extra < readable_rows) spread(false);
        finish_oldest();
      }
    });
    for_lanes([&](int lane) {
      if constexpr (Taps == 4) {
        Pack<float, 4>::write(partial + weight_index(0, lane), {d_weights[0][lane], d_weights[1][lane],
                                                                d_weights[2][lane], d_weights[3][lane]});
      } else {
        for_taps([&](int tap) { partial[weight_index(tap, lane)] = d_weights[tap][lane]; });
      }
    });
    Pack<float, Lanes>::write(partial + std::int64_t{in_.channels} * in_.width + channel_, d_bias);
  }

  GDNCHECK_PORTABLE void fill(std::int64_t first, std::int64_t last, OutputRows rows, float value) const {
    Values values;
    for_lanes([&](int lane) { values[lane] = value; });
    for (std::int64_t row = first; row < last; ++row) write(rows, row, values);
  }

 private:
  using Packed = Pack<Element, Lanes>;
  using Values = Floats<Lanes>;
  using Window = std::array<Values, Taps>;

  /// Rows [first, last) of the sequence that spans [begin, end).
  struct Piece {
    std::int64_t sequence, begin, end, first, last;
  };

  template <class Function>
  GDNCHECK_PORTABLE static void for_lanes(Function function) {
    GDNCHECK_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) function(lane);
  }

  GDNCHECK_PORTABLE int unused_taps() const { return Taps == 4 ? 0 : Taps - in_.width; }

  template <class Function>
  GDNCHECK_PORTABLE void for_taps(Function function) const {
    GDNCHECK_UNROLL
    for (int tap = 0; tap < Taps; ++tap) {
      if (tap >= unused_taps()) function(tap);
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

  /// For a `row` before the sequence's first.
  GDNCHECK_PORTABLE std::int64_t state_index(const Piece& piece, std::int64_t row, int lane) const {
    return (piece.sequence * in_.channels + channel_ + lane + 1) * (in_.width - 1) - (piece.begin - row);
  }

  GDNCHECK_PORTABLE void write(OutputRows rows, std::int64_t row, const Values& values) const {
    Packed::write(row_of<Element>(rows, row) + channel_, values);
  }

  GDNCHECK_PORTABLE Values convolve(const Packed& newest) {
    slide(window_, newest.floats());
    Values sum = bias_;
    for_taps([&](int tap) { add_product(sum, weights_[tap], window_[tap]); });
    return sum;
  }

  GDNCHECK_PORTABLE void open_window(const Piece& piece) {
    window_ = {};
    GDNCHECK_UNROLL
    for (int back = 1; back < Taps; ++back) {
      const std::int64_t row = piece.first - back;
      Values& values = window_[Taps - back];
      if (row >= piece.begin) {
        values = Packed::read(row_of<Element>(in_.x, row) + channel_).floats();
      } else if (in_.initial_state != nullptr && piece.begin - row < in_.width) {
        const auto* state = static_cast<const Element*>(in_.initial_state);
        for_lanes([&](int lane) { values[lane] = to_float(state[state_index(piece, row, lane)]); });
      }
    }
  }

  /// Splits [first, last) at sequence boundaries, and zeroes the rows of `result` that belong to no sequence.
  template <class Function>
  GDNCHECK_PORTABLE void for_pieces(std::int64_t first, std::int64_t last, OutputRows result,
                                    Function function) {
    const Packing& packing = in_.packing;
    for (auto sequence = sequence_of(packing, first); sequence < packing.sequences && first < last;
         ++sequence) {
      const std::int64_t end = sequence_start(packing, sequence + 1);
      const Piece piece{sequence, sequence_start(packing, sequence), end, first, end < last ? end : last};
      if (piece.first == piece.last) continue;
      open_window(piece);
      function(piece);
      first = piece.last;
    }
    fill(first, last, result, 0);
  }

  /// For the row that lies `back` rows before the piece.
  GDNCHECK_PORTABLE void write_state_gradient(const ConvGradients& gradients, const Piece& piece, int back,
                                              const Values& values) const {
    auto* state = static_cast<Element*>(gradients.d_initial_state);
    if (state == nullptr || piece.first != piece.begin || back >= in_.width) return;
    for_lanes([&](int lane) {
      state[state_index(piece, piece.begin - back, lane)] = round_to<Element>(values[lane]);
    });
  }

  /// Unrolled as far as the window is long, so that sliding it moves no registers.
  template <class Function>
  GDNCHECK_PORTABLE static void repeat(std::int64_t count, Function function) {
#ifdef __CUDA_ARCH__
#pragma unroll(Taps == 4 ? 4 : 1)
#endif
    for (auto left = static_cast<int>(count); left > 0; --left) function();
  }

  const ConvInputs& in_;
  int channel_;
  Window weights_{};
  Values bias_{};
  Window window_{};  // the newest row last
};

}  // namespace gdncheck::kernels
