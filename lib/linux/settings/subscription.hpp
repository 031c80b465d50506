#pragma once

#include <optional>
#include <vector>

#include "base/event_loop.hpp"
#include "linux/netlink.hpp"

namespace ipoib::kernel {

// Hears that something has changed in some netlink groups, but not what.
class Subscription {
 public:
  struct Settings {
    int protocol = NETLINK_ROUTE;
    std::vector<int> groups;
  };

  // A kernel without the protocol never has news. Throws Error.
  explicit Subscription(const Settings& settings);

  // Waits for news, for the bell, or for that long. Returns whether there was news. Throws Error.
  bool await(const Doorbell& bell, std::optional<Duration> patience);

 private:
  std::optional<Netlink> netlink_;
};

// Waits for the bell or `other`, for that long at most, and clears the bell.
void await_bell(const Doorbell& bell, std::optional<Duration> patience, int other = -1);

}  // namespace ipoib::kernel
