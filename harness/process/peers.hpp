#pragma once

#include <chrono>
#include <stdexcept>

#include "harness/common/files.hpp"
#include "harness/process/channel.hpp"
#include "harness/process/child.hpp"

namespace gdncheck {

struct PeerDied : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct PeerTimedOut : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A launched program and its connections back to us: one, or one for each rank that it starts.
/// Its last argument is the socket to connect to.
class Peers {
 public:
  /// Returns once all have connected. Their folder is made under `scratch`.
  Peers(Launch launch, int count, const std::filesystem::path& scratch);

  void send(const nlohmann::json& message) const;
  /// The next message from any of them. Throws PeerDied, or PeerTimedOut after `seconds`.
  nlohmann::json receive(std::optional<double> seconds = std::nullopt);

  /// For the files that go with messages.
  [[nodiscard]] const std::filesystem::path& folder() const { return m_folder.path(); }

 private:
  using Clock = std::chrono::steady_clock;
  /// The index of a readable descriptor.
  std::size_t wait_for(const std::vector<int>& descriptors, Clock::time_point start,
                       std::optional<double> seconds);

  ScratchFolder m_folder;
  std::optional<Child> m_child;
  std::vector<Channel> m_channels;
};

}  // namespace gdncheck
