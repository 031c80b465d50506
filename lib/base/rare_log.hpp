#pragma once

#include "base/log.hpp"
#include "base/time.hpp"

namespace ipoib {

// A rate-limited log line: written the first time, then as an occasional summary.
class RareLog {
 public:
  static constexpr Duration interval = 1min;

  // Returns whether it was written.
  template <typename... Args>
  bool warn(Instant now, fmt::format_string<Args...> format, Args&&... args) {
    if (now < quiet_until_) {
      ++unsaid_;
      return false;
    }
    std::string line = fmt::format(format, std::forward<Args>(args)...);
    if (unsaid_ > 0) line += fmt::format(" ({} more like it since the last)", unsaid_);
    log::write(log::Level::warning, line);
    quiet_until_ = now + interval;
    unsaid_ = 0;
    return true;
  }

 private:
  Instant quiet_until_{};
  uint64_t unsaid_ = 0;
};

}  // namespace ipoib
