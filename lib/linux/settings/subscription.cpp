#include "linux/settings/subscription.hpp"

#include <poll.h>

#include <array>

namespace ipoib::kernel {

Subscription::Subscription(const Settings& settings) {
  if (!Netlink::is_supported(settings.protocol)) return;
  netlink_.emplace(settings.protocol);
  for (const int group : settings.groups) netlink_->join(group);
}

bool Subscription::await(const Doorbell& bell, std::optional<Duration> patience) {
  // So that a storm of changes cannot keep the reader from reading.
  constexpr int most_datagrams = 4096;
  await_bell(bell, patience, netlink_ ? netlink_->fd() : -1);
  int count = 0;
  for (; netlink_ && count < most_datagrams; ++count) {
    const Netlink::Received received = netlink_->receive();
    if (received.datagram.empty() && !received.overflowed) break;
  }
  return count != 0;
}

void await_bell(const Doorbell& bell, std::optional<Duration> patience, int other) {
  std::array<pollfd, 2> watched{{{bell.fd(), POLLIN}, {other, POLLIN}}};
  poll(watched.data(), watched.size(), patience ? int(*patience / 1ms) : -1);
  bell.clear();
}

}  // namespace ipoib::kernel
