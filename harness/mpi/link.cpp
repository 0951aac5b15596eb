#include "harness/mpi/link.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "harness/common/errors.hpp"
#include "harness/common/files.hpp"

namespace gdncheck::mpi {
namespace {

constexpr std::size_t kLargestFrame = 1 << 22;

template <class Byte, class Call>
void transfer(const Socket& socket, Byte* bytes, std::size_t size, Call call) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(call(socket.descriptor(), bytes + done, size - done, MSG_NOSIGNAL));
    if (count <= 0) throw RankDied("the MPI relay closed its connection");
    done += count;
  }
}

}  // namespace

void become_relay_under_mpirun(char** argv) {
  const char* processes = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (processes == nullptr || std::string_view(processes) == "1" || std::getenv(kSocketVariable) != nullptr)
    return;
  const std::filesystem::path relay = program_folder() / "gdncheck-mpi";
  execv(relay.c_str(), argv);
  throw BadInput(
      fmt::format("mpirun needs {}: {}. Install Open MPI's headers (libopenmpi-dev) and build again.",
                  relay.string(), std::generic_category().message(errno)));
}

void Link::send(int to, std::string_view bytes) const {
  do {
    const std::string_view part = bytes.substr(0, kLargestFrame);
    bytes.remove_prefix(part.size());
    const FrameHeader header{.kind = bytes.empty() ? FrameHeader::last : FrameHeader::part,
                             .to = to,
                             .size = static_cast<std::uint32_t>(part.size())};
    transfer(m_socket, reinterpret_cast<const char*>(&header), sizeof(header), ::send);
    transfer(m_socket, part.data(), part.size(), ::send);
  } while (!bytes.empty());
}

void Link::read_frame() {
  FrameHeader header;
  transfer(m_socket, reinterpret_cast<char*>(&header), sizeof(header), ::recv);
  std::string& bytes = m_incomplete[header.from];
  if (header.kind == FrameHeader::death) bytes.clear();
  bytes.resize(bytes.size() + header.size);
  transfer(m_socket, bytes.data() + bytes.size() - header.size, header.size, ::recv);
  if (header.kind == FrameHeader::death) throw RankDied(bytes);
  if (header.kind == FrameHeader::last) m_messages.emplace_back(header.from, std::exchange(bytes, {}));
}

std::pair<int, std::string> Link::receive(std::optional<int> from) {
  while (true) {
    const auto found =
        std::ranges::find_if(m_messages, [&](const auto& it) { return !from || it.first == *from; });
    if (found == m_messages.end()) {
      read_frame();
      continue;
    }
    std::pair<int, std::string> message = std::move(*found);
    m_messages.erase(found);
    return message;
  }
}

}  // namespace gdncheck::mpi
