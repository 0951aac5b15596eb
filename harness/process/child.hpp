#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gdncheck {

struct Launch {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE, over this process's own
  std::filesystem::path log;             // stdout and stderr are appended here; empty: inherited
  bool own_group = false;                // so that its descendants are killed with it
};

/// A child process, killed with this object.
class Child {
 public:
  /// Throws BadInput if the program cannot be started.
  explicit Child(const Launch& launch);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// How it ended, such as "was killed by signal 11 (Segmentation fault)"; nothing while it runs.
  std::optional<std::string> ending();
  /// Nothing while it runs, or if a signal killed it.
  std::optional<int> exit_status();

 private:
  pid_t m_id = 0;
  bool m_own_group;
};

}  // namespace gdncheck
