#include "harness/process/peers.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <nlohmann/json.hpp>

#include "harness/process/interrupt.hpp"

namespace gdncheck {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr double kStartSeconds = 600;
constexpr double kExitSeconds = 20;

}  // namespace

Peers::Peers(Launch launch, int count, const std::filesystem::path& scratch) : m_folder(scratch) {
  const std::filesystem::path address = folder() / "socket";
  const Socket listener = Socket::listen(address);
  launch.command.push_back(address);
  m_child.emplace(launch);
  for (int i = 0; i < count; ++i) {
    wait_for({listener.descriptor()}, Clock::now(), kStartSeconds);
    m_channels.emplace_back(listener.accept());
  }
}

void Peers::send(const nlohmann::json& message) const {
  for (const Channel& channel : m_channels) channel.send(message);
}

nlohmann::json Peers::receive(std::optional<double> seconds) {
  const Clock::time_point start = Clock::now();
  while (true) {
    std::vector<int> descriptors;
    for (Channel& channel : m_channels) {
      if (auto message = channel.take()) return *message;
      descriptors.push_back(channel.descriptor());
    }
    if (m_channels[wait_for(descriptors, start, seconds)].read_more()) continue;
    try {
      wait_for({}, Clock::now(), kExitSeconds);  // throws PeerDied with the exit status
    } catch (const PeerTimedOut&) {
      throw PeerDied("closed its connection");
    }
  }
}

std::size_t Peers::wait_for(const std::vector<int>& descriptors, Clock::time_point start,
                            std::optional<double> seconds) {
  std::vector<pollfd> watched;
  watched.reserve(descriptors.size());
  for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
  while (true) {
    throw_if_interrupted();
    // Asked first, so that a dying peer's last words are still read. A closed socket would not do as the
    // sign of death: the peer's own children may hold it open.
    const std::optional<std::string> ending = m_child->ending();
    poll(watched.data(), watched.size(), ending ? 0 : kPollMilliseconds);
    for (std::size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents != 0) return i;
    }
    if (ending) throw PeerDied(*ending);
    if (seconds && std::chrono::duration<double>(Clock::now() - start).count() > *seconds) {
      throw PeerTimedOut(fmt::format("gave no answer within {:g} s", *seconds));
    }
  }
}

}  // namespace gdncheck
