#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <stdexcept>

#include "harness/process/channel.hpp"

// Under mpirun, the MPI processes are only relays. Each has a child that runs one rank of the model, and the
// first also has the ordinary gdncheck, whose worker coordinates. MPI ends a whole job when one of its
// processes dies; this way a rank's death ends only a case.
namespace gdncheck::mpi {

/// The address of the coordinator. A rank's is its number.
inline constexpr int kCoordinator = -1;

// What a relay tells its children.
inline constexpr const char* kSocketVariable = "GDNCHECK_RELAY";
inline constexpr const char* kProcessesVariable = "GDNCHECK_PROCESSES";
inline constexpr const char* kLocalRankVariable = "GDNCHECK_LOCAL_RANK";

/// Under mpirun with several processes, replaces this one by its relay. Otherwise returns.
void become_relay_under_mpirun(char** argv);

struct FrameHeader {
  enum Kind : std::uint32_t {
    part,   // of a message
    last,   // its last part
    death,  // of the sender, in words
    reset,  // a new epoch has begun
    quit,
  };

  Kind kind = last;
  std::int32_t from = 0;
  std::int32_t to = 0;
  std::uint32_t epoch = 0;  // counts the coordinators that have left; set by the relays
  std::uint32_t size = 0;   // of the bytes that follow
};

struct RankDied : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A child's end of its relay's socket. When the coordinator closes its link, every rank is killed.
class Link {
 public:
  explicit Link(const std::filesystem::path& address) : m_socket(Socket::connect(address)) {}

  void send(int to, std::string_view bytes) const;
  /// The next message from `from`, or from anyone. Throws RankDied.
  std::pair<int, std::string> receive(std::optional<int> from = std::nullopt);

 private:
  void read_frame();

  Socket m_socket;
  std::map<int, std::string> m_incomplete;
  std::deque<std::pair<int, std::string>> m_messages;
};

}  // namespace gdncheck::mpi
