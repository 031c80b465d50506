#include "datapath/route_finder.hpp"

#include <algorithm>

#include "datapath/detour_plan.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

FibEntry RouteFinder::by_source(InterfaceId in, const RoutingDomain* table, FibEntry target,
                                const IpAddress& source,
                                const IpAddress& destination) const noexcept {
  if (target != FibEntry(FibEntry::Kind::detour, uint32_t(DetourReason::route_source)))
    return target;
  const RoutingPlan* const current = plan();
  const InterfaceView& view = views_[in];
  if (current == nullptr || (view.has_host && view.linux_forwards[size_t(Family::ipv6)]))
    return target;
  for (const RoutingPlan::SourceTable& each : current->source_tables) {
    if (each.original == table && each.from.contains(source.bytes.data()))
      return each.copy->lookup(destination);
  }
  return target;
}

RouteFinder::Found RouteFinder::find(InterfaceId in, std::optional<InterfaceId> arrival,
                                     const IpAddress& source,
                                     const IpAddress& destination) const noexcept {
  const RuleList* rules = nullptr;
  if (const RoutingPlan* const current = plan()) {
    const RoutingPlan::Link& link = current->links[arrival.value_or(in)];
    rules = (arrival ? link.rules : link.own_rules)[size_t(destination.family())];
  }
  if (rules == nullptr) {
    const RoutingDomain* const table = views_[in].routes;
    return {by_source(in, table, table->lookup(destination), source, destination)};
  }

  Found found;
  const auto match = [&](const RoutingRule& rule, PacketMask /*alone*/) {
    return PacketMask{rule.from.contains(source.bytes.data()) &&
                      rule.to.contains(destination.bytes.data())};
  };
  walk_rules(*rules, 0, only_packet(0), match, [&](const RoutingRule& rule, PacketMask alone) {
    const std::optional<FibEntry> target = rule.decide(destination);
    if (!target) return PacketMask{0};
    const FibEntry exact = by_source(in, rule.table, *target, source, destination);
    if (exact.is_miss() && exact != *target) return PacketMask{0};
    found = {exact, &rule};
    return alone;
  });
  // Linux gets it either way, and need not be forwarding to take what is its own.
  if (found.target.kind() == FibEntry::Kind::detour &&
      views_[in].routes->lookup(destination).kind() == FibEntry::Kind::local) {
    return {FibEntry::Kind::local};
  }
  return found;
}

RouteFinder::Found RouteFinder::transit(InterfaceId in, Bytes packet) const noexcept {
  return find(in, in, source_of(packet), destination_of(packet));
}

FibEntry RouteFinder::way_back(InterfaceId in, std::optional<InterfaceId> out,
                               Bytes packet) const noexcept {
  return find(in, out, destination_of(packet), source_of(packet)).target;
}

// As icmp_route_lookup(), and icmp6_send(), which chooses a source first unless the route has one.
RouteFinder::Found RouteFinder::own(InterfaceId in, const IpAddress& source,
                                    const IpAddress& destination) const noexcept {
  const RoutingPlan* const current = plan();
  if (current == nullptr || (source.is_v4() && current->errors_use_inbound_address)) {
    return find(in, std::nullopt, source, destination);
  }
  const Found found = find(in, std::nullopt, IpAddress::any(source.family()), destination);
  if (source.is_v4() || source_of_route(found.target).is_unicast()) return found;
  return find(in, std::nullopt, source, destination);
}

uint16_t RouteFinder::mtu_for(InterfaceId in, InterfaceId out, Bytes packet) const noexcept {
  const RoutingPlan* const current = plan();
  if (current == nullptr || views_[in].routes == nullptr) return 0;
  const IpAddress destination = destination_of(packet);
  const uint16_t of_link = destination.is_v4() ? 0 : current->links[out].ipv6_mtu;
  if (!destination.is_unicast() || destination.is_link_local()) return of_link;
  const uint16_t of_route = mtu_of(transit(in, packet).target);
  return of_route != 0 && of_link != 0 ? std::min(of_route, of_link) : std::max(of_route, of_link);
}

}  // namespace ipoib
