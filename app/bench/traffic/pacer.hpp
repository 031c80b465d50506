#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/time.hpp"
#include "bench/traffic/results.hpp"

namespace ipoib::bench {

using Seconds = std::chrono::duration<double>;

// Spreads packets evenly over a trial. After a stall it skips what it missed, because catching up
// would exceed the offered rate, and the loss would be counted against the path.
class Pacer {
 public:
  static constexpr Seconds longest_catch_up = 200us;

  Pacer(double rate, Seconds length, unsigned burst)
      : rate_(rate),
        length_(length),
        burst_(burst),
        total_(std::max<int64_t>(std::llround(rate * length.count()), 1)),
        longest_backlog_(std::max<int64_t>(burst, std::llround(rate * longest_catch_up.count()))) {}

  // How many to send now.
  unsigned take(Seconds elapsed) noexcept {
    if (rate_ == unpaced) return elapsed < length_ ? burst_ : 0;
    const int64_t due = std::min(int64_t(elapsed.count() * rate_) + 1, total_);
    taken_ = std::max(taken_, due - longest_backlog_);
    const auto count = unsigned(std::clamp<int64_t>(due - taken_, 0, burst_));
    taken_ += count;
    return count;
  }

 private:
  double rate_;
  Seconds length_;
  unsigned burst_;
  int64_t total_;
  int64_t longest_backlog_;
  int64_t taken_ = 0;
};

}  // namespace ipoib::bench
