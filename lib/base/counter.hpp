#pragma once

#include <atomic>
#include <cstdint>

namespace ipoib {

// One thread adds and any thread reads, so adding needs no locked instruction.
class Counter {
 public:
  void add(uint64_t amount = 1) noexcept {
    value_.store(value() + amount, std::memory_order_relaxed);
  }
  uint64_t value() const noexcept { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_{0};
};

}  // namespace ipoib
