#include "harness/parallel/threads.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <deque>
#include <thread>

namespace gdncheck {
namespace {

/// Only the rank that holds the turn may call this, and it gives the turn up only to wait for a message.
class PostOffice {
 public:
  explicit PostOffice(int ranks) : ranks_(ranks) {}

  std::mutex turn;

  void send(int from, int to, Message message) {
    ranks_[to].inbox[from].push_back(std::move(message));
    ranks_[to].wake.notify_one();
  }

  Message receive(int from, int to) {
    Rank& rank = ranks_[to];
    rank.awaited = from;
    fail_if_stuck();
    rank.wake.wait(turn, [&] { return failure_ || !rank.inbox[from].empty(); });
    rank.awaited.reset();
    if (failure_) throw std::runtime_error("another rank failed");
    Message message = std::move(rank.inbox[from].front());
    rank.inbox[from].pop_front();
    return message;
  }

  void finish(int rank, const std::exception_ptr& error) {
    ranks_[rank].finished = true;
    if (error) fail(error);
    fail_if_stuck();
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Rank {
    std::map<int, std::deque<Message>> inbox;
    std::condition_variable_any wake;
    std::optional<int> awaited;
    bool finished = false;
  };

  void fail(const std::exception_ptr& error) {
    if (!failure_) failure_ = error;
    for (Rank& rank : ranks_) rank.wake.notify_one();
  }

  void fail_if_stuck() {
    std::string waits;
    for (std::size_t index = 0; index < ranks_.size(); ++index) {
      Rank& rank = ranks_[index];
      if (rank.finished) continue;
      if (!rank.awaited || !rank.inbox[*rank.awaited].empty()) return;
      waits += fmt::format("; rank {} waits for rank {}", index, *rank.awaited);
    }
    if (!waits.empty()) fail(std::make_exception_ptr(std::runtime_error("the ranks are deadlocked" + waits)));
  }

  std::vector<Rank> ranks_;
  std::exception_ptr failure_;
};

class Mailbox final : public Transport {
 public:
  Mailbox(PostOffice& office, int rank) : office_(office), rank_(rank) {}
  void send(int to, Message message) override { office_.send(rank_, to, std::move(message)); }
  Message receive(int from) override { return office_.receive(from, rank_); }

 private:
  PostOffice& office_;
  int rank_;
};

}  // namespace

void run_on_threads(int ranks, const std::function<void(int, Transport&)>& body) {
  PostOffice office(ranks);
  const auto run = [&](int rank) {
    const std::scoped_lock lock(office.turn);
    std::exception_ptr error;
    try {
      Mailbox mailbox(office, rank);
      body(rank, mailbox);
    } catch (...) {
      error = std::current_exception();
    }
    office.finish(rank, error);
  };
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      try {
        threads.emplace_back(run, rank);
      } catch (const std::system_error&) {
        const std::scoped_lock lock(office.turn);
        office.finish(rank, std::current_exception());
      }
    }
  }
  office.rethrow_failure();
}

}  // namespace gdncheck
