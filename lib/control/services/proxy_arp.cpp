#include "control/services/proxy_arp.hpp"

#include <algorithm>

namespace ipoib {

ProxyArp::ProxyArp(Context& context, Topology& topology, const config::ProxyArp& settings)
    : now_(context.now()),
      settings_(settings),
      infiniband_(*topology.find(settings.infiniband)->ipoib),
      ethernet_(*topology.find(settings.ethernet)->interface),
      vrf_(topology.vrf_of(ethernet_)),
      groups_(topology.next_hop_groups()),
      proxy_(ethernet_.resolver(), infiniband_.resolver(), settings.subnets,
             [this](const IpAddress& ip, std::optional<LinkType> side) { on_located(ip, side); }) {}

ProxyArp::~ProxyArp() {
  for (const auto& [ip, host] : proxy_.hosts()) on_located(ip, std::nullopt);
}

bool ProxyArp::has_ipv6() const {
  return std::ranges::any_of(settings_.subnets,
                             [](const IpPrefix& subnet) { return !subnet.address.is_v4(); });
}

void ProxyArp::on_located(const IpAddress& ip, std::optional<LinkType> side) {
  if (!side) return vrf_.erase(IpPrefix::host(ip), RouteSource::proxy);
  // The worst metric, so that a configured host route wins.
  vrf_.set(
      IpPrefix::host(ip),
      {.source = RouteSource::proxy, .metric = UINT32_MAX, .via = groups_.get({{&on(*side)}})});
  partner_of(on(*side)).next_hops().reroute(ip);
}

void ProxyArp::on_message(const Interface& interface, const NeighbourMessage& message) {
  proxy_.on_message(interface.link_type(), message.is_arp ? EtherType::arp : EtherType::ipv6,
                    Bytes(message.bytes).first(message.length), now_);
}

void ProxyArp::on_unresolved(Interface& interface, const IpAddress& destination) {
  if (!proxy_.covers(destination)) return;
  const FibEntry across(FibEntry::Kind::on_link, partner_of(interface).id());
  // The host was resolved while the packet was in the punt ring.
  if (vrf_.domain().lookup(destination) == across) {
    return interface.next_hops().reroute(destination);
  }
  proxy_.on_miss(interface.link_type(), destination, now_);
}

void ProxyArp::advance() {
  for (const IpAddress& group : infiniband_.take_new_solicited_groups()) {
    proxy_.on_unheard_solicitation(group, now_);
  }
  proxy_.advance(now_);
}

}  // namespace ipoib
