#pragma once

#include <mpi.h>
#include <poll.h>

#include <list>

#include "harness/mpi/link.hpp"

// The two ways in which a relay moves frames. Neither ever blocks, so no stopped peer can stop a relay.
namespace gdncheck::mpi {

/// A header and its bytes, in one buffer.
struct Frame {
  Frame() = default;
  Frame(FrameHeader header, std::string_view payload);

  [[nodiscard]] FrameHeader header() const;
  void set_header(const FrameHeader& header);

  std::string bytes;
};

/// The relay's end of a child's link.
class Port {
 public:
  explicit Port(const std::filesystem::path& address) : m_listener(Socket::listen(address)) {}

  /// It waits here until the child has connected and can take it.
  void send(Frame frame) { m_unsent.push_back(std::move(frame)); }
  /// Accepts, writes and reads what it can. Gives a frame once it is whole.
  std::optional<Frame> advance();
  /// Whether the child has hung up since the last `disconnect`.
  [[nodiscard]] bool is_abandoned() const { return m_is_abandoned; }
  void disconnect();
  /// What `advance` is waiting for.
  [[nodiscard]] pollfd awaited() const;

 private:
  Socket m_listener;
  std::optional<Socket> m_socket;
  bool m_is_abandoned = false;
  std::deque<Frame> m_unsent;
  std::size_t m_sent = 0;  // of the first unsent frame
  Frame m_incoming;
  std::size_t m_received = 0;
};

/// Frames between relays.
class Network {
 public:
  void send(int relay, Frame frame);
  std::optional<Frame> advance();
  [[nodiscard]] bool is_sending() const { return !m_sending.empty(); }

 private:
  struct Transfer {
    Frame frame;
    MPI_Request request = MPI_REQUEST_NULL;

    bool is_done();
  };

  std::list<Transfer> m_sending, m_receiving;
};

}  // namespace gdncheck::mpi
