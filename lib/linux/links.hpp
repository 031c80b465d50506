#pragma once

#include <cstdint>
#include <string>

#include "base/handle.hpp"
#include "linux/mark.hpp"
#include "linux/netlink.hpp"
#include "linux/route.hpp"
#include "protocol/wire/ip_address.hpp"
#include "protocol/wire/link_address.hpp"
#include "protocol/wire/link_speed.hpp"

namespace ipoib::kernel {

// Makes single changes to the network namespace in which it was made, from any one thread, and
// remembers none. Each may wait long for RTNL. A refusal throws Error; removing what is already
// gone is not one.
class Links : Pinned {
 public:
  Links();

  int index_of(const std::string& name);
  // The kernel's own reason, without making one.
  void require_vrf_support(const std::string& name);
  // It is left down.
  int create_vrf(const std::string& name, uint32_t table);
  void remove(int ifindex);
  void add_mark(int ifindex, const Mark& mark);
  void remove_mark(int ifindex, const Mark& mark);

  void set_up(int ifindex);
  void set_down(int ifindex);
  void turn_off_arp(int ifindex);
  void turn_on_arp(int ifindex);
  // No address from the MAC or from router advertisements. Linux forgets this whenever the MTU is
  // too low for IPv6.
  void turn_off_ipv6_autoconfiguration(int ifindex);
  void enable_ipv6(int ifindex);
  // Whether a new interface can have IPv6 addresses.
  bool has_ipv6() const;
  // 0 for the default VRF.
  void set_master(int ifindex, int master);
  void set_mac(int ifindex, const MacAddress& mac);
  void set_mtu(int ifindex, uint32_t mtu);
  // What ethtool shows for a TAP.
  void set_speed(int ifindex, LinkSpeed speed);
  void set_carrier(int ifindex, bool on);
  // A dormant interface is no longer IFF_RUNNING, but still passes packets.
  void set_dormant(int ifindex, bool dormant);
  // `setting` is an IPV4_DEVCONF_ index.
  void set_ipv4_setting(int ifindex, uint16_t setting, uint32_t value);
  // Returns whether it could.
  bool set_ipv6_setting(const std::string& link, const std::string& setting, char value);

  // Needs no carrier, and skips duplicate address detection. It takes over one that is there.
  void add_address(int ifindex, const IpPrefix& address, uint8_t protocol = own_protocol);
  void remove_address(int ifindex, const IpPrefix& address);

  // Returns whether it was absent. It goes after all other rules but before the main table's.
  bool add_rule(const Rule& rule);
  // All of ours with that destination.
  void remove_rules(const IpPrefix& to);

  // These need no carrier. A hop with ifindex 0 is found by its gateway, and `protocol` is ignored.
  // Returns false, and changes nothing, if the prefix has a route of that metric.
  bool add_route(uint32_t table, const IpPrefix& prefix, const Route& route);
  // After those of its metric. An IPv6 hop with a gateway joins them in one multipath route.
  void append_route(uint32_t table, const IpPrefix& prefix, const Route& route);
  // The first of its metric, whoever's it is.
  void replace_route(uint32_t table, const IpPrefix& prefix, const Route& route);
  // Only one of ours.
  void remove_route(uint32_t table, const IpPrefix& prefix, const Route& route);

 private:
  std::string name_of(int ifindex);
  void change(int ifindex, Request request, std::string_view action, int tolerated = 0);

  Netlink netlink_;
  FileDescriptor ipv6_sysctls_;
};

}  // namespace ipoib::kernel
