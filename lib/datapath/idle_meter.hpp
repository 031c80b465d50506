#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "base/counter.hpp"
#include "base/time.hpp"

namespace ipoib {

// Tells a polling loop when to sleep, and keeps count of the time that it had nothing to do.
// A busy loop never reads the clock.
class IdleMeter {
 public:
  static constexpr Duration spin_for = 200us;

  // How long it has been idle. Not an optional, which GCC would pass through the stack.
  Duration after_turn(bool worked) noexcept {
    if (worked) {
      idle_since_.reset();
      return {};
    }
    const Instant now = Clock::now();
    if (!idle_since_) idle_since_ = counted_until_ = now;
    idle_nanoseconds_.add((now - std::exchange(counted_until_, now)).count());
    return now - *idle_since_;
  }

  Duration idle_time() const noexcept { return Duration(idle_nanoseconds_.value()); }

 private:
  std::optional<Instant> idle_since_;
  Instant counted_until_;
  Counter idle_nanoseconds_;
};

}  // namespace ipoib
