#pragma once

#include <atomic>
#include <thread>

namespace ipoib::hca::soft {

// Stands in for the arbitration that a device does in hardware.
class SpinLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) wait();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold]] void wait() const noexcept {
    constexpr int patience = 4096;  // after that, the holder has probably lost its core
    for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
      if (spins >= patience) std::this_thread::yield();
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace ipoib::hca::soft
