#include "harness/parallel/collectives.hpp"

#include <fmt/format.h>

namespace gdncheck {
namespace {

using references::Communicator;
using references::Coordinate;
using Tensors = Communicator::Tensors;

at::Tensor sum(const Tensors& terms) {
  const at::ScalarType type = terms.front().scalar_type();
  const at::Tensor total = terms.front().to(c10::promoteTypes(type, at::kFloat), false, /*copy=*/true);
  for (std::size_t i = 1; i < terms.size(); ++i) total.add_(terms[i]);
  return total.to(type);
}

struct Group {
  Transport* transport;
  std::vector<int> members;
  int rank;

  /// A copy travels, so that neither side sees what the other later does to its tensor.
  void send(const at::Tensor& x, int to, const std::string& label) const {
    transport->send(members.at(to), {label, x.detach().clone(at::MemoryFormat::Contiguous)});
  }

  [[nodiscard]] at::Tensor receive(int from, const std::string& label) const {
    Message message = transport->receive(members.at(from));
    if (message.label != label) {
      throw std::runtime_error(fmt::format("rank {} is in {}, but rank {} is in {}", members[rank], label,
                                           members[from], message.label));
    }
    return message.tensor;
  }

  [[nodiscard]] Tensors exchange(Tensors parts, const char* collective, std::string_view what) const {
    const std::string label = fmt::format("{}({})", collective, what);
    const int size = static_cast<int>(members.size());
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) send(parts.at(peer), peer, label);
    }
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) parts[peer] = receive(peer, label);
    }
    return parts;
  }
};

Communicator communicator(const references::Layout& layout, int rank, Transport& transport,
                          int Coordinate::*axis, int size) {
  using std::string_view;
  Coordinate member = layout.coordinate(rank);
  Group g{&transport, {}, member.*axis};
  for (member.*axis = 0; member.*axis < size; ++(member.*axis)) g.members.push_back(layout.rank(member));
  return {
      .rank = g.rank,
      .size = size,
      .all_reduce = [=](const at::Tensor& x,
                        string_view what) { return sum(g.exchange(Tensors(size, x), "all_reduce", what)); },
      .all_gather = [=](const at::Tensor& x,
                        string_view what) { return g.exchange(Tensors(size, x), "all_gather", what); },
      .reduce_scatter = [=](const Tensors& parts,
                            string_view what) { return sum(g.exchange(parts, "reduce_scatter", what)); },
      .all_to_all = [=](const Tensors& parts,
                        string_view what) { return g.exchange(parts, "all_to_all", what); },
      .send = [=](const at::Tensor& x, int to,
                  string_view what) { g.send(x, to, fmt::format("send({})", what)); },
      .receive = [=](int from, string_view what) { return g.receive(from, fmt::format("send({})", what)); },
  };
}

}  // namespace

references::Communicators connect(const references::Layout& layout, int rank, Transport& transport) {
  return {communicator(layout, rank, transport, &Coordinate::tp, layout.tp),
          communicator(layout, rank, transport, &Coordinate::cp, layout.cp),
          communicator(layout, rank, transport, &Coordinate::pp, layout.pp)};
}

}  // namespace gdncheck
