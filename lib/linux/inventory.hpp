#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "linux/mark.hpp"
#include "linux/messages.hpp"
#include "protocol/wire/link_address.hpp"

// What the kernel has now, read whole. Each function may wait long for RTNL, and throws Error.
namespace ipoib::kernel {

struct Netdev {
  Link link;
  std::string name;
  MacAddress mac;
  bool uses_arp = true;
  bool is_tap = false;
  bool is_held = false;  // a TAP that some process has open
  std::optional<uint32_t> vrf_table;
  std::optional<Mark> mark;
  bool promotes_secondaries = false;
  uint32_t arp_ignore = 0;
  uint32_t arp_announce = 0;
  // As on a new interface, and on one whose MTU has been too low for IPv6.
  bool generates_ipv6_addresses = false;
  bool solicits_routers = false;
  bool has_ipv6_disabled = false;
  std::map<IpPrefix, uint8_t> addresses;  // with their IFA_PROTO

  int ifindex() const { return link.ifindex; }
  bool is_marked(Mark::Kind kind, Owner owner) const {
    return mark && mark->kind == kind && mark->owner == owner;
  }
};

// By name.
using Inventory = std::map<std::string, Netdev, std::less<>>;

// Without its addresses.
std::optional<Netdev> parse_netdev(const Message& message);

Inventory read_inventory();

using RouteReader = std::function<void(const RouteKey& key, const Route& route)>;
// Those of one protocol, or all with 0. Hops are sorted.
void read_routes(uint8_t protocol, const RouteReader& reader);

// The destination of each rule of ours.
std::vector<IpPrefix> read_own_rules();

}  // namespace ipoib::kernel
