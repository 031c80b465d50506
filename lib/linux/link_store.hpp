#pragma once

#include <compare>
#include <utility>
#include <variant>
#include <vector>

#include "linux/marked_map.hpp"
#include "linux/messages.hpp"

namespace ipoib::kernel {

// A copy of the kernel's links, their addresses, and the settings on which their routes depend.
struct LinkStore {
  struct Address {
    int ifindex = 0;
    IpPrefix own;
    IpAddress peer;

    auto operator<=>(const Address&) const = default;
  };

  // Each once, whatever its peers.
  std::vector<IpPrefix> addresses_of(int ifindex) const;
  bool has_address(int ifindex, const IpPrefix& own) const;
  // With any prefix length.
  bool has_address(int ifindex, const IpAddress& own) const;
  bool has_ipv4_address(int ifindex) const;

  // Whether ignore_routes_with_linkdown is in force there.
  bool ignores_linkdown(Family family, int ifindex) const;
  // Whether, for that reason, the kernel now passes over the link's hops.
  bool is_ignored(Family family, int ifindex) const;

  MarkedMap<int, LinkReport> links;
  MarkedMap<Address, std::monostate> addresses;
  // Where ignore_routes_with_linkdown is set.
  MarkedMap<std::pair<Family, int>, std::monostate> ignoring;
};

}  // namespace ipoib::kernel
