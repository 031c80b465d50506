#pragma once

#include <optional>

#include "datapath/interface_views.hpp"
#include "datapath/routing_plan.hpp"

namespace ipoib {

// Finds one packet's route as Linux's fib_lookup() does: by the `ip rule`s, then their tables. The
// interface `in` must be up.
class RouteFinder {
 public:
  struct Found {
    FibEntry target;
    const RoutingRule* rule = nullptr;  // that decided, unless the rules are the default ones
  };

  RouteFinder(const Tables& tables, const InterfaceViews& views) : tables_(tables), views_(views) {}

  const RoutingPlan* plan() const noexcept {
    return tables_.routing_plan.load(std::memory_order_acquire);
  }

  // For a packet that came in on a link.
  Found transit(InterfaceId in, Bytes packet) const noexcept;
  // For the replies to it. They come in on `out`, or without that from the gateway itself.
  FibEntry way_back(InterfaceId in, std::optional<InterfaceId> out, Bytes packet) const noexcept;
  // For an ICMP error in the VRF of `in`. Linux may look before it has chosen `source`.
  Found own(InterfaceId in, const IpAddress& source, const IpAddress& destination) const noexcept;

  // The route's, or 0.
  uint16_t mtu_of(FibEntry target) const noexcept {
    return tables_.route_attributes[target.attributes()].mtu;
  }
  // The route's preferred one, if it is unicast.
  const IpAddress& source_of_route(FibEntry target) const noexcept {
    return tables_.route_attributes[target.attributes()].source;
  }
  // What the route of transit() and the sysctls of `out` allow, or 0 for no limit.
  uint16_t mtu_for(InterfaceId in, InterfaceId out, Bytes packet) const noexcept;

 private:
  // What `table` has given, or if that is a route with a source prefix and Linux would not forward
  // the packet, what Linux would have found.
  FibEntry by_source(InterfaceId in, const RoutingDomain* table, FibEntry target,
                     const IpAddress& source, const IpAddress& destination) const noexcept;
  // `arrival` chooses the rules.
  Found find(InterfaceId in, std::optional<InterfaceId> arrival, const IpAddress& source,
             const IpAddress& destination) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
};

}  // namespace ipoib
