#include "datapath/multicast_router.hpp"

#include <algorithm>
#include <tuple>

#include "datapath/destination.hpp"
#include "datapath/ip_versions.hpp"

namespace ipoib {

namespace {

using Listener = MulticastRoutes::Listener;

std::span<const Listener> listeners_to(const std::vector<Listener>& all, const IpAddress& group,
                                       const IpAddress& source) noexcept {
  const auto channel_of = [](const Listener& one) { return std::tie(one.group, one.source); };
  const auto found = std::ranges::equal_range(all, std::tie(group, source), {}, channel_of);
  return {found.begin(), found.end()};
}

}  // namespace

// Why the packet may not leave its link, if it may not.
std::optional<Drop> MulticastRouter::fault_of(const rte_mbuf* packet,
                                              const MulticastRoutes& routes) const noexcept {
  const InterfaceId in = packet->port;
  const Bytes bytes = first_segment(packet);
  const IpAddress source = source_of(bytes);
  if (source.is_unspecified() || source.is_link_local()) return Drop::beyond_scope;
  if (bytes[source.is_v4() ? Ipv4::ttl_offset : Ipv6::ttl_offset] <= 1) return Drop::ttl_expired;
  if (source.is_v4() && inspect_ipv4_options(bytes).kind != Ipv4Options::ok) {
    return Drop::bad_ip_header;
  }
  const bool is_upstream = in == routes.upstream;
  if (!is_upstream && !routes.elected[size_t(source.family())][in]) return Drop::not_querier;

  // The RPF check. A source counts as upstream unless its route is by a downstream interface.
  const FibEntry way_back = views_[in].routes->lookup(source);
  const auto origin = next_hop(tables_, packet, way_back);
  const bool is_ours = way_back.kind() == FibEntry::Kind::local;
  const bool is_here =
      origin && (origin->interface == in || origin->interface == views_[in].services.partner);
  const bool is_downstream = origin && routes.downstream[origin->interface];
  if (is_here || (is_upstream && !is_downstream && !is_ours)) return std::nullopt;
  return Drop::reverse_path;
}

MulticastRouter::Fanout MulticastRouter::route(rte_mbuf* packet,
                                               const MulticastRoutes& routes) noexcept {
  const InterfaceId in = packet->port;
  const IpAddress source = source_of(first_segment(packet));
  const IpAddress group = destination_of(first_segment(packet));
  const IpAddress any = IpAddress::any(group.family());
  Fanout fanout;
  fanout.fault = fault_of(packet, routes);
  if (!fanout.fault) {
    std::bitset<max_interfaces> met;
    met[in] = true;
    const auto offer = [&](InterfaceId out) {
      if (met[out]) return;
      met[out] = true;
      if (views_[in].isolated[out]) {
        fanout.fault = Drop::partition_isolation;
      } else if (out != routes.upstream && !routes.elected[size_t(group.family())][out]) {
        fanout.fault = Drop::not_querier;
      } else if (const auto reason = features_.refusal(packet, link_exit(out))) {
        fanout.fault = reason;
      } else {
        fanout.links[fanout.count++] = out;
      }
    };
    offer(routes.upstream);
    for (const IpAddress& from : {any, source}) {
      for (const Listener& one : listeners_to(routes.listeners, group, from)) offer(one.interface);
    }
  }
  fanout.for_host = std::ranges::binary_search(routes.own_host, Listener{group, any, in});
  if (const auto reason =
          fanout.for_host ? features_.refusal(packet, host_exit(in)) : std::nullopt) {
    fanout.fault = reason;
    fanout.for_host = false;
  }
  return fanout;
}

}  // namespace ipoib
