#pragma once

#include "references/model/communicator.hpp"
#include "references/model/layout.hpp"

namespace gdncheck {

struct Message {
  std::string label;
  at::Tensor tensor;
};

/// Ordered messages between one rank and the others of its layout. Sending never waits for the receiver.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual void send(int to, Message message) = 0;
  virtual Message receive(int from) = 0;
};

/// The groups of `rank`, with their collectives built on `transport`, which must outlive them. Sums are taken
/// in rank order, in at least fp32, and rounded once. Ranks that call different collectives throw.
references::Communicators connect(const references::Layout& layout, int rank, Transport& transport);

}  // namespace gdncheck
