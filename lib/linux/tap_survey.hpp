#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "linux/inventory.hpp"
#include "linux/links.hpp"
#include "linux/send_drops.hpp"

namespace ipoib::kernel {

// What a TAP asks of the Ethernet device beneath it, for itself and the devices stacked on it.
struct TapState {
  // With more, it is promiscuous.
  static constexpr size_t most_unicast = 64;
  // Others arrive only if the device grants all-multicast.
  static constexpr size_t most_groups = 256;

  MacAddress mac;
  bool is_promiscuous = false;
  bool has_uppers = false;
  bool is_bridged = false;  // or in a bond, or a switch
  bool shares_vrf = true;   // with all of its uppers
  std::set<MacAddress> unicast;
  std::set<MacAddress> groups;  // but for those of its own IP
  std::set<uint16_t> vlans;
  // Of VRRP macvlans on which nothing is set that would route otherwise than on the TAP.
  std::set<MacAddress> virtual_macs;

  bool operator==(const TapState&) const = default;
};

// A Netdev, and its place among those that are stacked.
struct StackedNetdev : Netdev {
  std::string kind;
  int lower = 0;  // of a VLAN, a macvlan or the like
  uint16_t vlan = 0;
  bool is_bridged = false;
  uint32_t promiscuity = 0;
  uint32_t ipv4_forwarding = 0;
  uint32_t rp_filter = 0;
  std::optional<SendDrops> send_drops;
};

std::optional<StackedNetdev> parse_stacked_netdev(const Message& message);

// Reads the state of TAPs, and readies the devices that it newly finds on them. One thread at a
// time uses it. Each call may wait long for RTNL, and throws Error.
class TapSurvey {
 public:
  // After a change of links, rules, qdiscs or sysctls. `taps` are the Ethernet ones.
  void read_uppers(const std::set<int>& taps);
  // With its drops. Nothing if it has gone.
  std::optional<StackedNetdev> read_netdev(int ifindex);
  // Linux announces no change of a link's address lists.
  TapState read_state(const StackedNetdev& tap);

 private:
  using Netdevs = std::map<int, StackedNetdev>;

  void ready(StackedNetdev& upper, const StackedNetdev& tap);
  bool routes_alike(const StackedNetdev& macvlan, const StackedNetdev& tap);
  void read_address_lists(int tap, TapState& state);

  Netlink netlink_;
  Links links_;
  std::map<int, TapState> by_uppers_;  // the part of each TAP's state that they decide
  std::set<int> readied_;
};

}  // namespace ipoib::kernel
