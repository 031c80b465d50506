#pragma once

#include <algorithm>

#include "base/time.hpp"

namespace ipoib {

// A token bucket, kept as one time, as in GCRA: when all tokens taken will have been refilled.
class TokenBucket {
 public:
  TokenBucket(int per_second, int burst)
      : interval_(Duration(1s) / per_second), credit_(interval_ * (burst - 1)) {}

  bool allows(Instant now) const { return paid_off_ - credit_ <= now; }

  // Takes the next tokens, on credit if need be, and returns when the first may be used.
  Instant book(Instant now, int count = 1) {
    const Instant turn = std::max(now, paid_off_ - credit_);
    paid_off_ = std::max(paid_off_, now) + interval_ * count;
    return turn;
  }

  bool take(Instant now) {
    if (!allows(now)) return false;
    book(now);
    return true;
  }

  void give_back() { paid_off_ -= interval_; }

 private:
  Duration interval_;
  Duration credit_;
  Instant paid_off_;
};

}  // namespace ipoib
