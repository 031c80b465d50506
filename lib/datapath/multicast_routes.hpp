#pragma once

#include <array>
#include <bitset>
#include <vector>

#include "device/queue.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib {

// What the workers know of one multicast proxy. The control core replaces it whole.
struct MulticastRoutes {
  struct Listener {
    IpAddress group;
    IpAddress source;  // unspecified for any
    InterfaceId interface = 0;

    auto operator<=>(const Listener&) const = default;
  };

  static bool covers(const std::vector<IpPrefix>& ranges, const IpAddress& group) noexcept {
    const auto holds_it = [&](const IpPrefix& range) { return range.contains(group); };
    return is_routable_group(group) && (ranges.empty() || std::ranges::any_of(ranges, holds_it));
  }

  InterfaceId upstream = 0;
  std::vector<IpPrefix> groups;  // empty for all
  std::bitset<max_interfaces> downstream;
  // By Family: the downstream interfaces on which we are the querier.
  std::array<std::bitset<max_interfaces>, 2> elected;
  // Both sorted.
  std::vector<Listener> listeners;
  std::vector<Listener> own_host;
};

}  // namespace ipoib
