#include "device/sleep.hpp"

#include <span>

namespace ipoib {
namespace {

// Going to sleep and waking take about this long.
constexpr Duration shortest_sleep = 5us;

int wait_for(std::span<pollfd> fds, Duration limit) noexcept {
  if (limit < shortest_sleep) return 0;
  const timespec time{.tv_nsec = limit / 1ns};
  return ppoll(fds.data(), fds.size(), &time, nullptr);
}

}  // namespace

bool Sleep::wait() noexcept {
  const std::span fds = std::span(fds_).first(count_);
  if (wait_for(fds, limit_) <= 0) return false;
  if (std::ranges::any_of(fds, [](const pollfd& fd) { return (fd.revents & POLLIN) != 0; }))
    return true;
  // Only errors, which may last: a deleted TAP's does. The worker must not spin on them.
  std::array<short, std::tuple_size_v<decltype(fds_)>> errors;
  for (size_t i = 0; i < count_; ++i) {
    errors[i] = fds[i].revents;
    if (errors[i] != 0) fds[i].fd = -1;
  }
  poll_within();
  const bool was_woken = wait_for(fds, limit_) > 0;
  for (size_t i = 0; i < count_; ++i) fds[i].revents = short(fds[i].revents | errors[i]);
  return was_woken;
}

}  // namespace ipoib
