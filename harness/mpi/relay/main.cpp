// gdncheck-mpi is what each process of mpirun becomes. link.hpp explains why.
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "harness/common/errors.hpp"
#include "harness/common/files.hpp"
#include "harness/mpi/relay/frames.hpp"
#include "harness/process/child.hpp"
#include "harness/process/interrupt.hpp"
#include "harness/runner/installation.hpp"

namespace gdncheck::mpi {
namespace {

using Clock = std::chrono::steady_clock;

struct Place {
  explicit Place(MPI_Comm group) {
    MPI_Comm_rank(group, &rank);
    MPI_Comm_size(group, &size);
  }

  int rank = 0;
  int size = 0;
};

Place place_on_host() {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  return Place(host);
}

class Relay {
 public:
  /// `network` holds buffers that MPI may use until it is finalised.
  explicit Relay(Network& network) : m_network(network) {}

  /// Gives the exit status.
  int run(std::vector<std::string> command) {
    if (m_world.rank == 0) {
      command.front() = program_folder() / "gdncheck";
      m_command.emplace(Launch{.command = command,
                               .environment = {fmt::format("{}={}", kSocketVariable, file("coordinator")),
                                               fmt::format("{}={}", kProcessesVariable, m_world.size)}});
    }
    while (!m_has_quit && !(m_command && m_command->ending())) {
      throw_if_interrupted();
      move_frames();
      watch_children();
    }
    m_rank.reset();
    return m_command ? finish(*m_command) : 0;
  }

 private:
  [[nodiscard]] std::string file(const char* name) const { return m_folder.path() / name; }

  void move_frames() {
    constexpr std::chrono::milliseconds kEagerTime{1};
    if (auto frame = m_network.advance()) deliver(std::move(*frame));
    if (auto frame = m_rank_port.advance()) route(m_world.rank, std::move(*frame));
    if (auto frame = m_coordinator_port.advance()) route(kCoordinator, std::move(*frame));
    // MPI has no descriptor to wait on.
    std::array awaited = {m_rank_port.awaited(), m_coordinator_port.awaited()};
    poll(awaited.data(), awaited.size(), Clock::now() - m_last_frame < kEagerTime ? 0 : 1);
    std::this_thread::yield();
  }

  void watch_children() {
    if (m_coordinator_port.is_abandoned()) {
      m_coordinator_port.disconnect();
      begin_epoch(m_epoch + 1);
      tell_others(FrameHeader::reset);
    }
    if (!m_rank || m_has_died) return;
    if (const std::optional<std::string> ending = m_rank->ending()) {
      m_has_died = true;
      const std::string words = fmt::format("rank {} {}\n{}", m_world.rank, *ending, read_tail(file("log")));
      route(m_world.rank, {{.kind = FrameHeader::death, .to = kCoordinator}, words});
    }
  }

  void route(int from, Frame frame) {
    FrameHeader header = frame.header();
    header.from = from;
    header.epoch = m_epoch;
    frame.set_header(header);
    m_last_frame = Clock::now();
    const int relay = header.to == kCoordinator ? 0 : header.to;
    if (relay == m_world.rank) {
      deliver(std::move(frame));
    } else {
      m_network.send(relay, std::move(frame));
    }
  }

  void deliver(Frame frame) {
    const FrameHeader header = frame.header();
    m_last_frame = Clock::now();
    if (header.epoch < m_epoch) return;
    if (header.epoch > m_epoch) begin_epoch(header.epoch);
    m_has_quit = header.kind == FrameHeader::quit;
    if (m_has_quit || header.kind == FrameHeader::reset) return;
    if (header.to != kCoordinator && !m_rank) start_rank();
    (header.to == kCoordinator ? m_coordinator_port : m_rank_port).send(std::move(frame));
  }

  void tell_others(FrameHeader::Kind kind) {
    for (int relay = 1; relay < m_world.size; ++relay) route(kCoordinator, {{.kind = kind, .to = relay}, ""});
  }

  /// The coordinator has gone, so whatever the rank is doing is of no use.
  void begin_epoch(std::uint32_t epoch) {
    m_epoch = epoch;
    m_rank.reset();
    m_has_died = false;
    static_cast<void>(m_rank_port.advance());  // takes a connection that was still waiting to be accepted
    m_rank_port.disconnect();
  }

  void start_rank() {
    std::filesystem::remove(file("log"));
    Launch launch{.command = {program_folder() / "gdncheck-worker", "--rank", file("rank")},
                  .environment = worker_environment(),
                  .log = file("log"),
                  .own_group = true};
    launch.environment.push_back(fmt::format("{}={}", kLocalRankVariable, m_host.rank));
    if (std::getenv("OMP_NUM_THREADS") == nullptr) {
      const unsigned threads = std::max(1U, std::thread::hardware_concurrency() / m_host.size);
      launch.environment.push_back(fmt::format("OMP_NUM_THREADS={}", threads));
    }
    m_rank.emplace(launch);
  }

  int finish(Child& command) {
    // A relay that is stuck must not keep the job alive: mpirun ends it once this process is gone.
    constexpr unsigned kSecondsToFinish = 30;
    alarm(kSecondsToFinish);
    tell_others(FrameHeader::quit);
    while (m_network.is_sending()) m_network.advance();
    return command.exit_status().value_or(static_cast<int>(ExitStatus::internal_error));
  }

  Place m_world{MPI_COMM_WORLD};
  Place m_host = place_on_host();
  ScratchFolder m_folder;
  Port m_rank_port{file("rank")};
  Port m_coordinator_port{file("coordinator")};
  Network& m_network;
  std::optional<Child> m_command, m_rank;
  std::uint32_t m_epoch = 0;
  bool m_has_died = false;
  bool m_has_quit = false;
  Clock::time_point m_last_frame;
};

}  // namespace
}  // namespace gdncheck::mpi

int main(int argc, char** argv) try {
  using namespace gdncheck;
  MPI_Init(&argc, &argv);
  if (mpi::Place(MPI_COMM_WORLD).size == 1)
    throw BadInput("start gdncheck with the mpirun of the MPI that it was built with");
  defer_interrupts();
  mpi::Network network;
  const int status = mpi::Relay(network).run({argv, argv + argc});
  MPI_Finalize();
  return status;
} catch (const gdncheck::Interrupted& interrupt) {
  return 128 + interrupt.signal;
} catch (const std::exception& error) {
  fmt::print(stderr, "gdncheck-mpi: {}\n", error.what());
  return static_cast<int>(gdncheck::ExitStatus::internal_error);
}
