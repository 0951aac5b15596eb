#include "harness/process/channel.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <system_error>

#include "harness/common/errors.hpp"

namespace gdncheck {
namespace {

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "worker socket");
  return result;
}

/// Calls bind or connect.
void attach(const Socket& socket, const std::filesystem::path& path, const auto& call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof(address.sun_path)) {
    throw BadInput(
        fmt::format("{} is too long for a socket's name; set TMPDIR to a shorter path", path.string()));
  }
  path.native().copy(address.sun_path, sizeof(address.sun_path));
  checked(call(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)));
}

}  // namespace

Socket::Socket(int descriptor) : m_descriptor(checked(descriptor)) {}

Socket::~Socket() {
  if (m_descriptor >= 0) close(m_descriptor);
}

Socket Socket::listen(const std::filesystem::path& address) {
  Socket socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  attach(socket, address, ::bind);
  checked(::listen(socket.m_descriptor, SOMAXCONN));
  return socket;
}

Socket Socket::connect(const std::filesystem::path& address) {
  Socket socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  attach(socket, address, ::connect);
  return socket;
}

Socket Socket::accept() const { return Socket(accept4(m_descriptor, nullptr, nullptr, SOCK_CLOEXEC)); }

void Channel::send(const nlohmann::json& message) const {
  const std::string line = message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

bool Channel::read_more() {
  std::array<char, 1 << 16> buffer{};
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor(), buffer.data(), buffer.size()));
  if (count <= 0) return false;
  m_unread.append(buffer.data(), count);
  return true;
}

std::optional<nlohmann::json> Channel::take() {
  const std::size_t end = m_unread.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::optional message = nlohmann::json::parse(std::string_view(m_unread).substr(0, end));
  m_unread.erase(0, end + 1);
  return message;
}

}  // namespace gdncheck
