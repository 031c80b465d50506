#pragma once

#include <atomic>
#include <thread>

#include "base/time.hpp"

namespace ipoib::net {

// A lock between the control thread and a burst call. A burst only tries it, and never waits. The
// control thread waits only for a burst that is under way, so an application that has stopped
// polling blocks nothing.
class Gate {
 public:
  bool try_enter() noexcept {
    return !wanted_.load(std::memory_order_relaxed) &&
           !occupied_.exchange(true, std::memory_order_acquire);
  }
  void leave() noexcept { occupied_.store(false, std::memory_order_release); }

  // For the control thread.
  void lock() noexcept {
    wanted_.store(true, std::memory_order_relaxed);
    while (occupied_.exchange(true, std::memory_order_acquire)) std::this_thread::sleep_for(5us);
  }
  void unlock() noexcept {
    leave();
    wanted_.store(false, std::memory_order_relaxed);
  }

 private:
  std::atomic<bool> occupied_{false};
  std::atomic<bool> wanted_{false};
};

}  // namespace ipoib::net
