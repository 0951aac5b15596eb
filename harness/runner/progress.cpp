#include "harness/runner/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "reports/text.hpp"

namespace gdncheck {
namespace {

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::size_t finished, std::size_t total)
    : m_resumed(finished), m_finished(finished), m_total(total), m_is_shown(can_redraw()) {}

Progress::~Progress() { clear(); }

void Progress::count(bool has_failed) {
  ++m_finished;
  m_failed += has_failed ? 1 : 0;
  m_last_finish = std::chrono::steady_clock::now();
}

void Progress::show(const std::string& activity) const {
  if (!m_is_shown) return;
  using Seconds = std::chrono::duration<double>;
  std::string line = fmt::format("{}/{} done", m_finished, m_total);
  if (m_failed > 0) line += fmt::format(", {} failed", m_failed);
  if (m_finished > m_resumed) {
    const double each = Seconds(m_last_finish - m_start).count() / (m_finished - m_resumed);
    const double waited = Seconds(std::chrono::steady_clock::now() - m_last_finish).count();
    line += fmt::format(", about {} left",
                        reports::duration_text(each * (m_total - m_finished) - std::min(waited, each)));
  }
  fmt::print(stderr, "\r\x1b[K{:.{}}", line + " | " + reports::printable(activity), terminal_width() - 1);
}

void Progress::print(const std::string& text) const {
  clear();
  fmt::print("{}", text);
  std::fflush(stdout);
}

void Progress::clear() const {
  if (m_is_shown) std::fputs("\r\x1b[K", stderr);
}

}  // namespace gdncheck
