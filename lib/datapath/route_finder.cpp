#include "datapath/route_finder.hpp"

#include <algorithm>

#include "protocol/wire/ip.hpp"

namespace ipoib {

RouteFinder::Found RouteFinder::find(InterfaceId in, std::optional<InterfaceId> arrival,
                                     const IpAddress& source,
                                     const IpAddress& destination) const noexcept {
  const RuleList* rules = nullptr;
  if (const RoutingPlan* const current = plan()) {
    const RoutingPlan::Link& link = current->links[arrival.value_or(in)];
    rules = (arrival ? link.rules : link.own_rules)[size_t(destination.family())];
  }
  if (rules == nullptr) return {views_[in].routes->lookup(destination)};

  Found found;
  const auto match = [&](const RoutingRule& rule, PacketMask /*alone*/) {
    return PacketMask{rule.from.contains(source.bytes.data()) &&
                      rule.to.contains(destination.bytes.data())};
  };
  walk_rules(*rules, 0, only_packet(0), match, [&](const RoutingRule& rule, PacketMask alone) {
    const std::optional<FibEntry> target = rule.decide(destination);
    if (target) found = {*target, &rule};
    return target ? alone : 0;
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
