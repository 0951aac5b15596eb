#include "references/ops/conv.hpp"

#include <ATen/ops/silu.h>

#include "references/aten.hpp"

namespace gdncheck::references {
namespace {

/// The sequences one after another, each behind its own width - 1 rows of history. No tap reaches further.
struct Spaced {
  at::Tensor rows;
  at::Tensor windows;  // for each token, the row of its oldest tap
};

Spaced space_out(const ConvArgs& args, const at::Tensor& x) {
  require_offsets(args.offsets, x.size(0));
  const std::int64_t sequences = std::ssize(args.offsets) - 1;
  const std::int64_t history = args.weight.size(1) - 1;
  const at::Tensor before = args.initial_state.defined()
                                ? args.initial_state.to(x.scalar_type()).transpose(1, 2).flatten(0, 1)
                                : at::zeros({sequences * history, x.size(1)}, x.options());
  std::vector<std::int64_t> sources;
  std::vector<std::int64_t> windows;
  for (std::int64_t sequence = 0; sequence < sequences; ++sequence) {
    for (std::int64_t i = 0; i < history; ++i) sources.push_back(x.size(0) + sequence * history + i);
    for (std::int64_t row = args.offsets[sequence]; row < args.offsets[sequence + 1]; ++row) {
      windows.push_back(std::ssize(sources) - history);
      sources.push_back(row);
    }
  }
  return {at::cat({x, before}).index_select(0, index_tensor(sources, x.device())),
          index_tensor(windows, x.device())};
}

}  // namespace

at::Tensor causal_conv(const ConvArgs& args, const Precision& precision) {
  const Spaced spaced = space_out(args, precision.widen(args.x));
  const at::Tensor taps = precision.widen(args.weight).t().contiguous();
  const std::int64_t starts = std::max<std::int64_t>(spaced.rows.size(0) - taps.size(0) + 1, 0);

  at::Tensor y = spaced.rows.slice(0, 0, starts) * taps[0];
  for (std::int64_t j = 1; j < taps.size(0); ++j) y.addcmul_(spaced.rows.slice(0, j, j + starts), taps[j]);
  y = y.index_select(0, spaced.windows);
  if (args.bias.defined()) y = y + precision.widen(args.bias);
  y = precision.store(args.silu ? at::silu(y) : y);

  const std::int64_t uncovered = args.x.size(0) - y.size(0);
  return uncovered == 0 ? y : at::cat({y, at::zeros({uncovered, y.size(1)}, y.options())});
}

at::Tensor conv_final_state(const ConvArgs& args) {
  const std::int64_t sequences = std::ssize(args.offsets) - 1;
  const std::int64_t history = args.weight.size(1) - 1;
  std::vector<std::int64_t> last_rows;
  for (std::int64_t sequence = 0; sequence < sequences; ++sequence) {
    const std::int64_t end = args.offsets[sequence + 1] + (sequence + 1) * history;
    for (std::int64_t row = end - history; row < end; ++row) last_rows.push_back(row);
  }
  return space_out(args, args.x)
      .rows.index_select(0, index_tensor(last_rows, args.x.device()))
      .view({sequences, history, args.x.size(1)})
      .transpose(1, 2)
      .contiguous();
}

}  // namespace gdncheck::references
