#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "base/handle.hpp"

namespace ipoib {

// RCU by quiescent states (QSBR). It is not rte_rcu_qsbr, which reads the epoch when a worker
// reports. Here a worker reads it before a turn and reports it afterwards, so a grace period also
// covers the packets that the control core had queued for that worker, and their next hops.
class Rcu : Pinned {
 public:
  static constexpr size_t most_retired_bytes = size_t{32} << 20;

  explicit Rcu(size_t workers) : reports_(workers) {}

  // For workers.
  uint64_t current() const noexcept { return current_.load(std::memory_order_acquire); }
  void report(size_t worker, uint64_t epoch) noexcept {
    reports_[worker].epoch.store(epoch, std::memory_order_release);
  }

  uint64_t reported(size_t worker) const noexcept {
    return reports_[worker].epoch.load(std::memory_order_relaxed);
  }

  // For the control core: runs `release` once no worker can still see what was just unpublished.
  // `bytes` is roughly what it frees.
  void retire(std::function<void()> release, size_t bytes = 1024);
  // So much waits for a stuck worker that those who can must put off their changes.
  bool is_congested() const { return retired_bytes_ >= most_retired_bytes; }
  // For an owner that may not outlive the grace period: it polls has_passed(mark()) instead.
  uint64_t mark();
  bool has_passed(uint64_t epoch) const { return passed_ >= epoch; }
  void collect();
  // Only while no worker is in a turn.
  void release_all();

 private:
  struct alignas(64) Report {
    std::atomic<uint64_t> epoch{0};
  };
  struct Retired {
    uint64_t epoch;
    size_t bytes;
    std::function<void()> release;
  };

  void release_through(uint64_t epoch);

  alignas(64) std::atomic<uint64_t> current_{0};
  alignas(64) std::vector<Report> reports_;
  uint64_t passed_ = 0;
  std::deque<Retired> retired_;
  size_t retired_bytes_ = 0;
};

}  // namespace ipoib
