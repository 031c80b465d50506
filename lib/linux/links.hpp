#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "linux/netlink.hpp"
#include "linux/route.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::kernel {

// Marks the routes and rules that Links installs: `ip route show proto 73`.
constexpr uint8_t own_protocol = 73;

// Someone else has a route with that prefix and metric.
struct RouteTaken : Error {
  using Error::Error;
};

struct Vrf {
  int ifindex = 0;
  uint32_t table = 0;
};

// Administers the host interfaces of the network namespace in which it was made, from any one
// thread. A refusal throws Error; removing what is already gone is not one. On destruction it
// removes the routes and the VRF devices that it made.
class Links : Pinned {
 public:
  struct Settings {
    uint32_t mtu = 1500;
    int master = 0;  // a VRF's ifindex
  };

  Links();
  ~Links();

  int index_of(const std::string& name);

  // Leaves a TAP up, NOARP and without carrier. IPv6 address generation is off.
  void prepare(int ifindex, const Settings& settings);
  void set_carrier(int ifindex, bool on);
  // A dormant interface is no longer IFF_RUNNING, but still passes packets.
  void set_dormant(int ifindex, bool dormant);
  void set_mtu(int ifindex, uint32_t mtu);

  // Needs no carrier, and skips duplicate address detection.
  void add_address(int ifindex, const IpPrefix& address);
  // Returns whether it did. An address that is there keeps its flags and its lifetime.
  bool add_address_if_absent(int ifindex, const IpPrefix& address);
  // Returns whether it was there.
  bool remove_address(int ifindex, const IpPrefix& address);

  // `setting` is an IPV4_DEVCONF_ index. Nothing if the interface is gone.
  std::optional<uint32_t> ipv4_setting(int ifindex, uint16_t setting);
  void set_ipv4_setting(int ifindex, uint16_t setting, uint32_t value);

  // Unless it is there, it goes after all other rules but before the lookup of the main table.
  void add_rule(const Rule& rule);
  // All of ours with that destination, also those that a killed process left.
  void remove_rules(const IpPrefix& to);

  // Needs no carrier. A hop with ifindex 0 is found by its gateway, and `protocol` is ignored. It
  // replaces, in one step, our own route of the same metric, and refuses to replace another's.
  void add_route(uint32_t table, const IpPrefix& prefix, const Route& route);
  void remove_route(uint32_t table, const IpPrefix& prefix, uint32_t metric = 0);

  // Adopts the VRF device of that name, with the table it has, or makes one with the first table
  // from `table` up that no VRF uses. Either way the table gains a last-resort unreachable route,
  // without which the host would go on to look in the main table.
  Vrf add_vrf(const std::string& name, uint32_t table);
  // Undoes add_vrf().
  void remove_vrf(const Vrf& vrf);

 private:
  using RouteId = std::pair<RouteKey, uint32_t>;

  std::string name_of(int ifindex);
  void change(int ifindex, Request request, std::string_view action, int tolerated = 0);
  void set_sysctls(int ifindex);
  Outcome install(const RouteKey& key, const Route& route);
  Vrf find_or_make_vrf(const std::string& name, uint32_t table);

  Netlink netlink_;
  FileDescriptor ipv4_sysctls_;
  FileDescriptor ipv6_sysctls_;
  std::map<RouteId, Route> routes_;
  std::vector<int> vrfs_;
};

}  // namespace ipoib::kernel
