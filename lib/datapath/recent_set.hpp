#pragma once

#include <array>
#include <atomic>

#include "base/time.hpp"

namespace ipoib {

// Which hashes any thread has met lately. It errs only towards yes.
class RecentSet {
 public:
  void add(uint32_t hash, Instant until) const noexcept {
    std::atomic<uint32_t>& slot = slots_[hash % slots_.size()];
    // Reads first, so that workers do not fight over the line.
    if (slot.load(std::memory_order_relaxed) != seconds(until)) {
      slot.store(seconds(until), std::memory_order_relaxed);
    }
  }
  bool has(uint32_t hash, Instant now) const noexcept {
    return seconds(now) <= slots_[hash % slots_.size()].load(std::memory_order_relaxed);
  }

 private:
  static uint32_t seconds(Instant time) noexcept { return uint32_t(time.time_since_epoch() / 1s); }

  mutable std::array<std::atomic<uint32_t>, 1 << 15> slots_{};
};

}  // namespace ipoib
