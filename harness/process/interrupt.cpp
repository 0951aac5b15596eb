#include "harness/process/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace gdncheck {
namespace {

std::atomic<int> pending_signal = 0;

}  // namespace

void defer_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { pending_signal = signal; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // a second one ends the program at once
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current {};
    sigaction(signal, nullptr, &current);
    if (current.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // nohup stays in force
  }
}

void throw_if_interrupted() {
  if (const int signal = pending_signal; signal != 0) throw Interrupted{signal};
}

}  // namespace gdncheck
