#pragma once

#include <functional>
#include <string_view>

#include "references/tensors.hpp"

namespace gdncheck::references {

/// One rank's view of a group of ranks. The calls are not differentiable and never change their arguments.
///
/// `what` says what travels, so that a fault can single it out: a parameter's Megatron name for its gradient,
/// or a stage such as "mixer.input", "mixer.output", "mlp.output" or "context.heads", with "d." in front on
/// the way back. Groups of one rank are never called.
struct Communicator {
  using Tensors = std::vector<at::Tensor>;

  int rank = 0;
  int size = 1;
  /// The sum over ranks, the same bits on each.
  std::function<at::Tensor(const at::Tensor&, std::string_view what)> all_reduce;
  /// Every rank's tensor, in rank order.
  std::function<Tensors(const at::Tensor&, std::string_view what)> all_gather;
  /// Takes one tensor for each rank; gives the sum of those meant for this one.
  std::function<at::Tensor(const Tensors&, std::string_view what)> reduce_scatter;
  /// Takes one tensor for each rank; gives one from each.
  std::function<Tensors(const Tensors&, std::string_view what)> all_to_all;
  std::function<void(const at::Tensor&, int to, std::string_view what)> send;
  std::function<at::Tensor(int from, std::string_view what)> receive;
};

struct Communicators {
  Communicator tp, cp, pp;
};

}  // namespace gdncheck::references
