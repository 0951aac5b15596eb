#include "harness/mpi/relay/frames.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace gdncheck::mpi {

Frame::Frame(FrameHeader header, std::string_view payload) : bytes(sizeof(header), '\0') {
  header.size = payload.size();
  set_header(header);
  bytes += payload;
}

FrameHeader Frame::header() const {
  FrameHeader header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  return header;
}

void Frame::set_header(const FrameHeader& header) { std::memcpy(bytes.data(), &header, sizeof(header)); }

pollfd Port::awaited() const {
  if (m_is_abandoned) return {.fd = -1};
  if (!m_socket) return {.fd = m_listener.descriptor(), .events = POLLIN};
  return {.fd = m_socket->descriptor(),
          .events = static_cast<short>(m_unsent.empty() ? POLLIN : POLLIN | POLLOUT)};
}

std::optional<Frame> Port::advance() {
  if (pollfd ready = awaited(); poll(&ready, 1, 0) <= 0) return std::nullopt;
  if (!m_socket) m_socket.emplace(m_listener.accept());
  const int socket = m_socket->descriptor();

  while (!m_unsent.empty()) {
    const std::string& bytes = m_unsent.front().bytes;
    const ssize_t count =
        ::send(socket, bytes.data() + m_sent, bytes.size() - m_sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count <= 0) break;
    m_sent += count;
    if (m_sent < bytes.size()) continue;
    m_unsent.pop_front();
    m_sent = 0;
  }

  while (true) {
    const bool has_header = m_received >= sizeof(FrameHeader);
    const std::size_t size = sizeof(FrameHeader) + (has_header ? m_incoming.header().size : 0);
    if (m_received == size) {
      m_received = 0;
      return std::exchange(m_incoming, {});
    }
    m_incoming.bytes.resize(size);
    const ssize_t count = recv(socket, m_incoming.bytes.data() + m_received, size - m_received, MSG_DONTWAIT);
    if (count <= 0) {
      m_is_abandoned = count == 0 || (errno != EAGAIN && errno != EINTR);
      return std::nullopt;
    }
    m_received += count;
  }
}

void Port::disconnect() {
  m_socket.reset();
  m_unsent.clear();
  m_is_abandoned = false;
  m_sent = m_received = 0;
}

bool Network::Transfer::is_done() {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

void Network::send(int relay, Frame frame) {
  Transfer& transfer = m_sending.emplace_back(Transfer{std::move(frame)});
  const std::string& bytes = transfer.frame.bytes;
  MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, relay, 0, MPI_COMM_WORLD,
            &transfer.request);
}

std::optional<Frame> Network::advance() {
  m_sending.remove_if([](Transfer& transfer) { return transfer.is_done(); });

  int has_arrived = 0;
  MPI_Message message{};
  MPI_Status status{};
  MPI_Improbe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &has_arrived, &message, &status);
  if (has_arrived != 0) {
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Transfer& transfer = m_receiving.emplace_back();
    transfer.frame.bytes.resize(size);
    MPI_Imrecv(transfer.frame.bytes.data(), size, MPI_BYTE, &message, &transfer.request);
  }
  if (m_receiving.empty() || !m_receiving.front().is_done()) return std::nullopt;
  Frame frame = std::move(m_receiving.front().frame);
  m_receiving.pop_front();
  return frame;
}

}  // namespace gdncheck::mpi
