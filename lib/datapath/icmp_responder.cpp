#include "datapath/icmp_responder.hpp"

#include <array>

#include "protocol/wire/ip.hpp"

namespace ipoib {

rte_mbuf* IcmpResponder::make_error(const rte_mbuf* offender, IcmpError error, uint32_t detail,
                                    rte_mempool* pool) noexcept {
  const InterfaceView& view = views_[offender->port];
  const Bytes bytes = first_segment(offender);
  if (view.routes == nullptr || has_flag(offender, kind_link_multicast) ||
      !may_report(bytes, error)) {
    return nullptr;
  }
  // A kernel refuses a packet from one of its own addresses, so errors to it come from the
  // destination.
  const bool to_host = has_flag(offender, kind_from_host);
  if (!to_host && has_flag(offender, kind_originated)) return nullptr;  // the engine's own
  const IpAddress destination = destination_of(bytes);
  const IpAddress own = destination.is_v4() ? view.ipv4_source : view.ipv6_source;
  const IpAddress source = to_host ? destination : own;
  Allowance& allowance = allowances_[offender->port];
  TokenBucket& bucket = error == IcmpError::too_big ? allowance.too_big : allowance.others;
  if (!source.is_unicast() || !bucket.take(tables_.now.load(std::memory_order_relaxed))) {
    return nullptr;
  }

  std::array<uint8_t, largest_icmp_error(Family::ipv6)> buffer;
  const size_t size = write_icmp_error(buffer, error, detail, source, bytes);
  rte_mbuf* reply = size == 0 ? nullptr : make_packet(Bytes(buffer).first(size), pool);
  if (reply == nullptr) {
    drops_.count_on(offender->port, Drop::no_buffer);
    return nullptr;
  }
  reply->port = offender->port;
  reply->packet_type = offender->packet_type & kind_protocol_mask;
  return reply;
}

bool IcmpResponder::answer_echo(rte_mbuf* packet) const noexcept {
  const std::optional<Echo> echo = Echo::parse(first_segment(packet));
  // Link-local addresses are in no route table, and only the interface's own may answer.
  const bool is_foreign = echo && !echo->destination.is_v4() && echo->destination.is_link_local() &&
                          echo->destination != views_[packet->port].link_local;
  if (!echo || echo->is_reply || is_foreign) return false;
  truncate(packet, echo->reply().write(first_segment(packet)));
  packet->packet_type &= kind_protocol_mask;
  return true;
}

}  // namespace ipoib
