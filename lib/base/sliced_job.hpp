#pragma once

#include <exception>
#include <functional>
#include <future>
#include <iterator>
#include <mutex>
#include <thread>

#include "base/event_loop.hpp"
#include "base/time.hpp"

namespace ipoib {

// A long job, written as straight code. It runs on a thread of its own, where it may block, and
// hands the event loop's thread the short slices that touch that thread's data.
class SlicedJob : Pinned {
 public:
  using Work = std::function<void()>;
  // Thrown by slice() after cancel(). The loop's thread is then parked until the job has ended.
  struct Cancelled : std::exception {};

  explicit SlicedJob(EventLoop& loop) : watch_(loop, bell_.fd(), [this] { bell_.clear(); }) {}
  ~SlicedJob() { cancel(); }

  // For the loop's thread. The work must not throw, except Cancelled.
  void start(Work work);
  bool is_running() const { return thread_.joinable(); }
  bool has_slice();
  // Call it whenever the loop has woken. It runs one slice at most.
  void serve(bool may_run_slice = true);
  void cancel();

  // For the job, and they rethrow what the slice throws. With no job running they do it all at
  // once.
  void slice(const Work& work);
  // In slices of about `budget`, until it returns false.
  void repeat(const std::function<bool()>& step);
  void for_each(auto& items, const auto& work) {
    auto next = std::begin(items);
    if (next == std::end(items)) return;
    repeat([&] {
      work(*next);
      return ++next != std::end(items);
    });
  }
  // Until the loop has made it true. With no job running it does not wait.
  void await(const std::function<bool()>& condition);

 private:
  static constexpr Duration budget = 2ms;

  Doorbell bell_;
  EventLoop::Watch watch_;
  std::mutex mutex_;
  std::packaged_task<void()> waiting_;
  bool has_ended_ = false;
  bool is_cancelled_ = false;
  bool is_threaded_ = false;
  std::thread thread_;
};

}  // namespace ipoib
