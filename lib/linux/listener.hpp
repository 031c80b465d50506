#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "linux/listed_rule.hpp"
#include "linux/route.hpp"
#include "protocol/wire/infiniband.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::kernel {

// Of one of the kernel's own IPoIB interfaces, or a bond of them.
struct IpoibLink {
  Guid port{};
  Pkey pkey;
  bool running = false;

  bool operator==(const IpoibLink&) const = default;
};

struct Link {
  int ifindex = 0;
  bool up = false;  // as the administrator set it, whatever the carrier
  uint32_t mtu = 0;
  int master = 0;  // the ifindex of its VRF, bridge or bond, or 0
  bool gone = false;
  std::optional<IpoibLink> ipoib;
  std::string name;  // empty if it is gone

  bool operator==(const Link&) const = default;
};

// Called only for changes, or when asked to report again, from within Mirror::process() and
// Mirror::advance().
class Listener {
 public:
  virtual ~Listener() = default;

  virtual void on_link(const Link& link) = 0;
  // The prefix keeps its host bits.
  virtual void on_address(int ifindex, const IpPrefix& address, bool added) = 0;
  // The best route that has a live hop and has not expired, or none. One for a TOS or a source
  // prefix comes before all others. Its hops are sorted. Link-local IPv6 prefixes, which every
  // interface repeats, and multicast prefixes are never reported.
  virtual void on_route(uint32_t table, const IpPrefix& prefix,
                        const std::optional<Route>& route) = 0;
  virtual void on_membership(int ifindex, const IpAddress& group, bool joined) = 0;
  // When the first route or nexthop object, of any table, names that gateway, and when the last
  // goes.
  virtual void on_router(int /*ifindex*/, const IpAddress& /*gateway*/, bool /*used*/) {}
  // All of them, of both families, in the kernel's order.
  virtual void on_rules(const std::vector<ListedRule>& /*rules*/) {}
  // A sysctl that Linux announces, such as forwarding or rp_filter, may have changed. The ifindex
  // is negative for `all` and `default`.
  virtual void on_sysctls(int /*ifindex*/) {}
};

}  // namespace ipoib::kernel
