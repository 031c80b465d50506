#pragma once

#include <optional>
#include <vector>

#include "linux/netlink.hpp"

namespace ipoib::kernel {

// A VLAN, a macvlan or the like, which gets its frames from another device of the same namespace.
struct StackedDevice {
  int ifindex = 0;
  int lower = 0;

  bool operator==(const StackedDevice&) const = default;
};

std::optional<StackedDevice> parse_stacked_device(const Message& message);

// It waits for RTNL. Throws Error.
std::vector<StackedDevice> read_stacked_devices();

}  // namespace ipoib::kernel
