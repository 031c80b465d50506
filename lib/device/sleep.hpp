#pragma once

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/time.hpp"

namespace ipoib {

// One sleep of an idle worker: its queues say what must end it.
class Sleep {
 public:
  // So that a worker reports to RCU, and shows the watchdog that it lives.
  static constexpr Duration longest = 20ms;
  // For what has no descriptor.
  static constexpr Duration longest_between_polls = 2ms;

  // `idle` is how long the worker has had nothing to do.
  void begin(Duration idle, Duration limit = longest) noexcept {
    count_ = 0;
    limit_ = std::min(limit, longest);
    idle_ = idle;
  }

  // Returns a number for what_happened().
  size_t wake_on(int fd) noexcept {
    if (count_ == fds_.size()) {
      poll_within();
      return count_;
    }
    fds_[count_] = {.fd = fd, .events = POLLIN};
    return count_++;
  }
  // For what only polling finds. The sleep is a small share of the pause so far, so that traffic
  // with short gaps is delayed little.
  void poll_within(Duration time = longest_between_polls) noexcept {
    limit_ = std::min({limit_, time, longest_between_polls, idle_ / 32});
  }

  Duration limit() const noexcept { return limit_; }

  // Returns whether a descriptor ended it.
  bool wait() noexcept;
  // POLLIN, POLLERR and so on. 0 if there was no wait().
  short what_happened(size_t number) const noexcept {
    return number < count_ ? fds_[number].revents : short{0};
  }

 private:
  // Enough for every interface to have a host queue and a link's.
  std::array<pollfd, 1024> fds_;
  size_t count_ = 0;
  Duration limit_{};
  Duration idle_{};
};

}  // namespace ipoib
