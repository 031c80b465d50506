#pragma once

#include <atomic>

#include "base/event_loop.hpp"

namespace ipoib {

// Wakes a worker. While that is awake, ringing makes no system call.
class alignas(64) WorkerBell {
 public:
  // For any thread, after it has left the worker something to do. Both sides change the flag
  // atomically, so either this sees the worker asleep, or its last poll sees the work.
  void ring() noexcept {
    if (is_listening_.exchange(false, std::memory_order_acq_rel)) doorbell_.ring();
  }
  // Does not wait for the caller's stores, as ring() does, and so may miss a worker that is just
  // going to sleep. A ring() must follow the last of these.
  void ring_if_seen_listening() noexcept {
    if (is_listening_.load(std::memory_order_relaxed)) ring();
  }

  // For the worker: before its last poll, and after its sleep.
  void listen() noexcept { is_listening_.exchange(true, std::memory_order_acq_rel); }
  void stop_listening(bool is_readable) noexcept {
    is_listening_.exchange(false, std::memory_order_acq_rel);
    if (is_readable) doorbell_.clear();
  }
  int fd() const noexcept { return doorbell_.fd(); }

 private:
  std::atomic<bool> is_listening_{false};
  Doorbell doorbell_;
};

}  // namespace ipoib
