#pragma once

#include <algorithm>
#include <atomic>

#include "base/time.hpp"
#include "config/config.hpp"

namespace ipoib::policy {

// A token bucket that all workers share, kept as the time at which all that was taken is paid off.
// Each borrows a little time at once, so that a high rate does not make them fight over one line.
class alignas(64) RateLimit {
 public:
  static constexpr Duration burst = 100ms;

  // What one worker has borrowed and not yet spent.
  using Credit = int64_t;

  explicit RateLimit(config::Rate rate)
      : is_bits_(rate.is_bits),
        unit_cost_((Duration(1s).count() * (rate.is_bits ? 8 : 1) << fraction_bits) /
                   int64_t(rate.per_second)) {}

  bool take(Credit& credit, uint32_t bytes, Instant now) noexcept {
    const int64_t cost = is_bits_ ? unit_cost_ * bytes : unit_cost_;
    if (credit < cost) {
      const Duration loan = std::max(least_loan, Duration(((cost - credit) >> fraction_bits) + 1));
      Instant paid_off = paid_off_.load(std::memory_order_relaxed);
      do {
        if (paid_off - burst >= now) return false;
      } while (!paid_off_.compare_exchange_weak(paid_off, std::max(paid_off, now) + loan,
                                                std::memory_order_relaxed));
      credit += loan.count() << fraction_bits;
    }
    credit -= cost;
    return true;
  }

 private:
  static constexpr int fraction_bits = 16;  // of a nanosecond
  static constexpr Duration least_loan = 20us;

  bool is_bits_;
  int64_t unit_cost_;
  std::atomic<Instant> paid_off_{};
};

}  // namespace ipoib::policy
