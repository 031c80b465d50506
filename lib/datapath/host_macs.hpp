#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/split_mix.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

// Stands for a neighbour in Linux, where its link address is unknown or is no MAC. It is the same
// in every process, so an entry that outlives the daemon stays right.
inline MacAddress made_up_mac(const IpAddress& address) noexcept {
  const auto& ip = address.bytes;
  if (address.is_v4()) return {{0x0e, 0, ip[12], ip[13], ip[14], ip[15]}};
  const auto halves = load<std::array<uint64_t, 2>>(&address);
  const uint64_t hash = SplitMix(SplitMix(halves[0]).next() ^ halves[1]).next();
  auto mac = load<MacAddress>(&hash);
  mac.bytes[0] = 0x1e;
  return mac;
}

// What the destination MACs of one host interface's frames mean.
struct HostMacs {
  struct Router {
    MacAddress mac;
    IpAddress address;
    bool is_dead_ecmp_hop = false;
  };

  std::span<const Router> routers_at(const MacAddress& mac) const noexcept {
    return std::ranges::equal_range(routers, mac, {}, &Router::mac);
  }
  bool may_be_on_link(const IpAddress& address) const noexcept {
    return std::ranges::any_of(on_link, [&](const IpPrefix& one) { return one.contains(address); });
  }

  MacAddress own;                 // Linux sends there when the next hop has no entry
  std::vector<Router> routers;    // sorted by MAC
  std::vector<IpPrefix> on_link;  // by routes outside the main table
};

}  // namespace ipoib
