#include "harness/process/child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <system_error>

#include "harness/common/errors.hpp"

namespace gdncheck {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> all = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited(*entry);
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    if (std::ranges::none_of(settings, [&](const std::string& set) { return set.starts_with(name); })) {
      all.emplace_back(inherited);
    }
  }
  return all;
}

/// WNOWAIT leaves the child unreaped, so its id cannot be reused before the destructor signals it.
std::optional<siginfo_t> peek_at_end(pid_t id) {
  siginfo_t info{};
  if (waitid(P_PID, id, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) return std::nullopt;
  return info;
}

}  // namespace

Child::Child(const Launch& launch) : m_own_group(launch.own_group) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!launch.log.empty()) {
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, launch.log.c_str(), O_WRONLY | O_CREAT | O_APPEND,
                                     S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (m_own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<std::string> command = launch.command;
  std::vector<std::string> environment = environment_with(launch.environment);
  const int error = posix_spawnp(&m_id, command.at(0).c_str(), &files, &attributes,
                                 null_terminated(command).data(), null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    throw BadInput(fmt::format("cannot start {}: {}", command[0], std::generic_category().message(error)));
  }
}

Child::~Child() {
  kill(m_own_group ? -m_id : m_id, SIGKILL);
  waitpid(m_id, nullptr, 0);
}

std::optional<int> Child::exit_status() {
  const std::optional<siginfo_t> end = peek_at_end(m_id);
  return end && end->si_code == CLD_EXITED ? std::optional(end->si_status) : std::nullopt;
}

std::optional<std::string> Child::ending() {
  const std::optional<siginfo_t> end = peek_at_end(m_id);
  if (!end) return std::nullopt;
  const siginfo_t& info = *end;
  if (info.si_code == CLD_EXITED) return fmt::format("exited with status {}", info.si_status);
  return fmt::format("was killed by signal {} ({}){}", info.si_status, strsignal(info.si_status),
                     info.si_status == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace gdncheck
