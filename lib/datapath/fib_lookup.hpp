#pragma once

#include "datapath/header_check.hpp"
#include "datapath/route_finder.hpp"

namespace ipoib {

// The fast path's FIB and neighbour lookup, a burst at a time.
class FibLookup {
 public:
  FibLookup(const Tables& tables, const InterfaceViews& views) : tables_(tables), views_(views) {}

  // Sets `outs` and `hops`, by `tables`. Returns the packets whose next hop is resolved and has
  // room for them.
  PacketMask resolve(PacketBurst& burst, const OrdinaryPackets& ordinary) noexcept;
  // The same, with the plan's rules and MTUs.
  PacketMask resolve(PacketBurst& burst, const OrdinaryPackets& ordinary,
                     const RoutingPlan& plan) noexcept;

  // Marks the neighbours of forwarded packets as in use, so that the control core probes them.
  void mark_used(const PacketBurst& burst, PacketMask leaving) const noexcept {
    for (const size_t i : Indices{leaving & unmarked_}) neighbour_for(burst, i).mark_used();
  }

 private:
  // These two return the packets that they have given a hop, resolved or not.
  PacketMask resolve_by_tables(PacketBurst& burst, const OrdinaryPackets& ordinary,
                               PacketMask chosen) noexcept;
  template <typename Version>
  PacketMask resolve_by_rules(PacketBurst& burst, PacketMask chosen,
                              const RuleList& rules) noexcept;
  PacketMask finish(PacketBurst& burst, PacketMask routed) noexcept;

  // These two return the packets for which the table has no route.
  PacketMask resolve_ipv4(PacketBurst& burst, PacketMask chosen,
                          const RoutingDomain& domain) noexcept;
  PacketMask resolve_ipv6(PacketBurst& burst, PacketMask chosen,
                          const RoutingDomain& domain) noexcept;
  // Short cuts for on-link peers and for single-path routes. Each returns the packets it missed.
  PacketMask resolve_peers(PacketBurst& burst, PacketMask chosen, PeerIndex::Reader peers) noexcept;
  PacketMask resolve_ipv6_peers(PacketBurst& burst, PacketMask chosen,
                                PeerIndex::Reader peers) noexcept;
  template <unsigned RootShift>
  PacketMask resolve_routed(PacketBurst& burst, PacketMask chosen,
                            const RouteTable& table) noexcept;

  PacketMask resolve_each(PacketBurst& burst, PacketMask chosen, const auto& look_up) noexcept;
  template <typename Version>
  PacketMask resolve_any(PacketBurst& burst, PacketMask chosen, const RouteTable& table) noexcept;

  template <typename Version>
  const Neighbour& neighbour_by(FibEntry target, const NeighbourTable::Reader& neighbours,
                                const PacketBurst& burst, size_t i) const noexcept;
  const Neighbour& neighbour_for(const PacketBurst& burst, size_t i) const noexcept;
  void take(const Neighbour& neighbour, PacketBurst& burst, size_t i) noexcept {
    burst.hops[i] = neighbour.hop.load(std::memory_order_acquire);
    states_[i] = neighbour.state();
  }
  void limit_mtu(FibEntry target, PacketBurst& burst, size_t i) const noexcept {
    burst.hops[i] = burst.hops[i].limited_to(finder_.mtu_of(target));
  }

  const Tables& tables_;
  const InterfaceViews& views_;
  RouteFinder finder_{tables_, views_};
  PacketMask by_rules_ = 0;
  PacketMask unmarked_ = 0;
  PerPacket<Neighbour::State> states_{};
};

}  // namespace ipoib
