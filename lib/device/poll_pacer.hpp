#pragma once

#include <algorithm>
#include <cstdint>

namespace ipoib {

// Spaces out polls that cost a system call and find nothing. The gap doubles from 2 to 50
// microseconds, so a worker that sleeps between turns polls on every one. Time is in cycles.
class PollPacer {
 public:
  explicit PollPacer(uint64_t cycles_per_second)
      : shortest_gap_(cycles_per_second / 500'000), longest_gap_(cycles_per_second / 20'000) {}

  bool is_due(uint64_t now) const noexcept { return now - last_poll_ >= gap_; }

  void found_nothing(uint64_t now) noexcept {
    last_poll_ = now;
    gap_ = std::clamp(2 * gap_, shortest_gap_, longest_gap_);
  }
  void expect_packets() noexcept { gap_ = 0; }

 private:
  uint64_t shortest_gap_;
  uint64_t longest_gap_;
  uint64_t last_poll_ = 0;
  uint64_t gap_ = 0;
};

}  // namespace ipoib
