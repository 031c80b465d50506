// The packets that the forwarder itself sends: ICMP errors, and echo replies where there is no
// host.
#include "datapath/forwarder.hpp"
#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

void Forwarder::reject(rte_mbuf* packet, Drop reason, IcmpError error, uint32_t detail) noexcept {
  // What becomes of the error is no part of this packet's trace.
  TraceRecord* trace = std::exchange(outcome_.trace, nullptr);
  const bool was_reported = report(packet, error, detail);
  outcome_.trace = trace;
  drops_.drop(packet, reason);
  if (was_reported) note({.kind = Step::Kind::reported});
  note({.kind = Step::Kind::dropped, .reason = reason});
}

bool Forwarder::report(const rte_mbuf* offender, IcmpError error, uint32_t detail) noexcept {
  const InterfaceView& view = views_[offender->port];
  const Bytes bytes = first_segment(offender);
  if (view.routes == nullptr || (offender->packet_type & kind_link_multicast) != 0 ||
      !may_report(bytes, error)) {
    return false;
  }
  // A kernel refuses a packet from one of its own addresses, so to it the destination speaks.
  const bool to_host = (offender->packet_type & kind_from_host) != 0;
  if (!to_host && (offender->packet_type & kind_originated) != 0) return false;  // the engine's own
  const IpAddress destination = destination_of(bytes);
  const IpAddress own = destination.is_v4() ? view.ipv4_source : view.ipv6_source;
  const IpAddress source = to_host ? destination : own;
  TokenBucket& allowance = error == IcmpError::too_big ? too_big_allowance_ : error_allowance_;
  if (!source.is_unicast() || !allowance.take(tables_.now.load(std::memory_order_relaxed))) {
    return false;
  }

  std::array<uint8_t, largest_icmp_error(Family::ipv6)> buffer;
  const size_t size = write_icmp_error(buffer, error, detail, source, bytes);
  rte_mbuf* reply = size == 0 ? nullptr : make_packet(Bytes(buffer).first(size), pool_);
  if (reply == nullptr) {
    drops_.count(Drop::no_buffer);
    return false;
  }
  reply->port = offender->port;
  reply->packet_type = offender->packet_type & kind_protocol_mask;
  to_host ? deliver(reply) : originate(reply);
  return true;
}

void Forwarder::answer_ping(rte_mbuf* packet) noexcept {
  const std::optional<Echo> echo = Echo::parse(first_segment(packet));
  // Link-local addresses are in no route table, and only the interface's own may answer.
  const bool is_foreign = echo && !echo->destination.is_v4() && echo->destination.is_link_local() &&
                          echo->destination != views_[packet->port].link_local;
  if (!echo || echo->is_reply || is_foreign) return drops_.drop(packet, Drop::no_host_interface);
  truncate(packet, echo->reply().write(first_segment(packet)));
  packet->packet_type &= kind_protocol_mask;
  note({.kind = Step::Kind::answered});
  originate(packet);
}

// Routes a reply as if it had come in where its cause did, so that it obeys the same isolation.
void Forwarder::originate(rte_mbuf* packet) noexcept {
  packet->packet_type |= kind_originated;
  const IpAddress destination = destination_of(first_segment(packet));
  if (destination.is_link_local()) {
    return send_to(packet, {InterfaceId(packet->port), destination});
  }
  forward(packet, route(packet->port, destination));
}

}  // namespace ipoib
