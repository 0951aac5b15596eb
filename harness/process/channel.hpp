#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <utility>

namespace gdncheck {

/// A Unix socket, closed with this object.
class Socket {
 public:
  static Socket listen(const std::filesystem::path& address);
  static Socket connect(const std::filesystem::path& address);
  Socket(Socket&& other) noexcept : m_descriptor(std::exchange(other.m_descriptor, -1)) {}
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  [[nodiscard]] Socket accept() const;
  [[nodiscard]] int descriptor() const { return m_descriptor; }

 private:
  explicit Socket(int descriptor);
  int m_descriptor;
};

/// JSON messages between two of our processes, one to a line.
class Channel {
 public:
  explicit Channel(Socket socket) : m_socket(std::move(socket)) {}

  /// A closed peer is not an error here: the next read reports it.
  void send(const nlohmann::json& message) const;
  /// Blocks until some bytes arrive. False once the peer has closed.
  bool read_more();
  /// The next message among the bytes read so far.
  std::optional<nlohmann::json> take();

  [[nodiscard]] int descriptor() const { return m_socket.descriptor(); }

 private:
  Socket m_socket;
  std::string m_unread;
};

}  // namespace gdncheck
