// The workers' share of multicast routing and DHCP relay. Transit unicast never comes here.
#include "datapath/forwarder.hpp"
#include "datapath/ip_versions.hpp"
#include "datapath/multicast_routes.hpp"
#include "device/buffers.hpp"
#include "protocol/wire/dhcp.hpp"

namespace ipoib {
namespace {

using Listener = MulticastRoutes::Listener;

std::span<const Listener> listeners_to(const std::vector<Listener>& all, const IpAddress& group,
                                       const IpAddress& source) noexcept {
  const auto channel_of = [](const Listener& one) { return std::tie(one.group, one.source); };
  const auto found = std::ranges::equal_range(all, std::tie(group, source), {}, channel_of);
  return {found.begin(), found.end()};
}

template <typename Ring>
std::optional<Drop> post(Ring& ring, const rte_mbuf* packet, Drop too_long) noexcept {
  auto* copy = ring.back();
  if (copy == nullptr) return Drop::control_queue_full;
  if (packet->pkt_len > copy->bytes.size()) return too_long;
  copy->interface = packet->port;
  copy->length = 0;
  for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
    std::memcpy(copy->bytes.data() + copy->length, data_of(part), part->data_len);
    copy->length += part->data_len;
  }
  ring.push();
  return std::nullopt;
}

}  // namespace

bool Forwarder::take_dhcp(rte_mbuf* packet) noexcept {
  const ServiceView& services = views_[packet->port].services;
  if (!services.hears_dhcp_replies) return false;
  const Bytes bytes = first_segment(packet);
  const uint8_t operation = dhcp_operation_of(bytes);
  const bool is_request = operation == DhcpHeader::request && services.relays_dhcp;
  const bool is_reply = operation == DhcpHeader::reply && destination_of(bytes).is_unicast();
  if (!is_request && !is_reply) return false;
  const auto fault = post(rings_.dhcp_messages, packet, Drop::bad_dhcp_message);
  note({.kind = Step::Kind::taken});
  fault ? drops_.drop(packet, *fault) : rte_pktmbuf_free(packet);
  punted_ = true;
  return true;
}

void Forwarder::receive_for_group(rte_mbuf* packet) noexcept {
  const InterfaceView& view = views_[packet->port];
  const Bytes bytes = first_segment(packet);
  const IpAddress group = destination_of(bytes);
  const bool is_proxied = group.is_multicast() && view.services.multicast != nullptr;
  const bool is_membership = is_proxied && is_membership_message(bytes);
  if (is_proxied && !is_membership) {
    const MulticastRoutes& routes = *view.services.multicast->load(std::memory_order_acquire);
    if (MulticastRoutes::covers(routes.groups, group)) return replicate(packet, routes);
  }
  if (!admits(packet, host_exit(packet->port))) return;
  if (!group.is_multicast() && take_dhcp(packet)) return;
  if (!is_membership) return deliver(packet);
  if (!policer_.admits_report(packet)) return drops_.drop(packet, Drop::neighbour_flood);
  const auto fault = post(rings_.membership_messages, packet, Drop::bad_membership_message);
  punted_ = true;
  if (fault) return drops_.drop(packet, *fault);
  note({.kind = Step::Kind::taken});
  view.has_host ? deliver(packet) : rte_pktmbuf_free(packet);
}

// Why the packet may not leave its link, if it may not.
std::optional<Drop> Forwarder::multicast_fault(const rte_mbuf* packet,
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

  // Upstream is where every source is that no route puts downstream.
  const FibEntry way_back = views_[in].routes->lookup(source);
  const auto origin = next_hop(packet, way_back);
  const bool is_ours = way_back.kind() == FibEntry::Kind::local;
  const bool is_here =
      origin && (origin->interface == in || origin->interface == views_[in].services.partner);
  const bool is_downstream = origin && routes.downstream[origin->interface];
  if (is_here || (is_upstream && !is_downstream && !is_ours)) return std::nullopt;
  return Drop::reverse_path;
}

void Forwarder::replicate(rte_mbuf* packet, const MulticastRoutes& routes) noexcept {
  const InterfaceId in = packet->port;
  const IpAddress source = source_of(first_segment(packet));
  const IpAddress group = destination_of(first_segment(packet));
  const IpAddress any = IpAddress::any(group.family());
  std::optional<Drop> fault = multicast_fault(packet, routes);

  std::array<InterfaceId, max_interfaces> exits;
  size_t count = 0;
  if (!fault) {
    std::bitset<max_interfaces> met;
    met[in] = true;
    const auto offer = [&](InterfaceId out) {
      if (met[out]) return;
      met[out] = true;
      if (views_[in].isolated[out]) {
        fault = Drop::partition_isolation;
      } else if (out != routes.upstream && !routes.elected[size_t(group.family())][out]) {
        fault = Drop::not_querier;
      } else if (const auto reason = refusal(packet, link_exit(out))) {
        fault = reason;
      } else {
        exits[count++] = out;
      }
    };
    offer(routes.upstream);
    for (const IpAddress& from : {any, source}) {
      for (const Listener& one : listeners_to(routes.listeners, group, from)) offer(one.interface);
    }
  }
  bool for_host = std::ranges::binary_search(routes.own_host, Listener{group, any, in});
  if (const auto reason = for_host ? refusal(packet, host_exit(in)) : std::nullopt) {
    fault = reason;
    for_host = false;
  }
  if (count == 0 && !for_host) return drops_.drop(packet, fault.value_or(Drop::no_listener));

  // Each exit writes its own headers, so all but the last get a copy.
  for (size_t i = 0; i < count; ++i) {
    const bool is_last = i + 1 == count && !for_host;
    rte_mbuf* copy = is_last ? packet : rte_pktmbuf_copy(packet, pool_, 0, UINT32_MAX);
    if (copy == nullptr) {
      drops_.count(Drop::no_buffer);
      continue;
    }
    // Without its link's flag, an IPv6 sender hears of a smaller MTU: RFC 4443 section 3.2.
    copy->packet_type &= kind_protocol_mask;
    send_to(copy, {exits[i], group});
  }
  if (for_host) deliver(packet);
}

}  // namespace ipoib
