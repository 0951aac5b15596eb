#pragma once

#include <chrono>
#include <string>

namespace gdncheck {

/// One line at the foot of the terminal, with the time left. It shows nothing where standard error is not
/// one.
class Progress {
 public:
  /// `finished` of the `total` cases were done before this run began.
  Progress(std::size_t finished, std::size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void count(bool has_failed);
  void show(const std::string& activity) const;
  /// Prints `text` to standard output, in the line's place.
  void print(const std::string& text) const;

 private:
  void clear() const;

  std::chrono::steady_clock::time_point m_start = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point m_last_finish = m_start;
  std::size_t m_resumed;
  std::size_t m_finished;
  std::size_t m_total;
  std::size_t m_failed = 0;
  bool m_is_shown;
};

}  // namespace gdncheck
