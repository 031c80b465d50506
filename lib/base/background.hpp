#pragma once

#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "base/event_loop.hpp"

namespace ipoib {

// Runs slow jobs on another thread, one at a time, while the event loop goes on.
class Background : Pinned {
 public:
  using Work = std::function<void()>;
  // Runs on the loop's thread, before the next job starts. `outcome` rethrows the job's exception.
  using Done = std::function<void(std::future<void> outcome)>;

  explicit Background(EventLoop& loop) : watch_(loop, finished_.fd(), [this] { finish(); }) {}

  // The queue is bounded by its callers: each has one job at most.
  void submit(Work work, Done done);
  bool is_idle() const { return jobs_.empty(); }

 private:
  struct Job {
    std::packaged_task<void()> work;
    Done done;
  };

  void start();
  void finish();

  Doorbell finished_;
  EventLoop::Watch watch_;
  std::deque<Job> jobs_;
  std::jthread thread_;
};

}  // namespace ipoib
