#include "infiniband/decapsulator.hpp"

#include <algorithm>

#include "protocol/wire/ip.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

constexpr size_t arp_sender_ip_offset = 28;

}  // namespace

PacketMask Decapsulator::take_others(PacketBurst& burst, const Arrivals& arrivals,
                                     const ReceiveRing& ring) noexcept {
  PacketMask dropped = 0;
  for (const size_t i : Indices{arrivals.others}) {
    if (take_any(burst, i, arrivals, ring)) continue;
    dropped |= only_packet(i);
    if ((arrivals.lent & only_packet(i)) == 0) rte_pktmbuf_free(burst.mbufs[i]);
  }
  return dropped;
}

bool Decapsulator::take_any(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                            const ReceiveRing& ring) noexcept {
  QueuePair* const pair = pairs_.find(arrivals.qpns[i]);
  if (pair == nullptr) {
    drops_.count(Drop::interface_down);
    return false;
  }
  if ((arrivals.failed & only_packet(i)) != 0) {
    pair->mark_failed();
    return reject(*pair, Drop::receive_error);
  }
  if (!pair->is_datagram()) pair->mark_used();
  if (int32_t(burst.lengths[i]) <= 0) return reject(*pair, Drop::truncated_frame);
  const uint32_t kind =
      kind_of(EtherType{uint16_t{load<Be16>(burst.headers[i] - sizeof(IpoibHeader))}});
  if (kind == 0) return reject(*pair, Drop::unknown_ether_type);
  burst.ins[i] = pair->interface();
  burst.kinds[i] = kind | kind_plain;

  if (pair->is_datagram()) {
    if (burst.lengths[i] > ring.shape().longest_in_one_buffer())
      return reject(*pair, Drop::too_big);
    if (!take_datagram(burst, i, arrivals, *pair)) return false;
  } else if ((arrivals.lent & only_packet(i)) != 0) {
    return reject(*pair, Drop::no_buffer);
  } else if ((arrivals.chained & only_packet(i)) != 0) {
    burst.mbufs[i]->port = pair->interface();
    burst.mbufs[i]->packet_type = burst.kinds[i] = kind;
  }
  if (burst.pool != ring.pool()) burst.set(i, burst.mbuf(i));
  return true;
}

bool Decapsulator::take_datagram(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                                 const QueuePair& pair) noexcept {
  const SourceAddress source = arrivals.sources[i];
  const Bytes payload(burst.headers[i], burst.lengths[i]);
  if (source.has_grh() && is_for_group(payload.data())) {
    // The HCA loops our own multicast back, which is no loss and is not counted. It is known by QP
    // as well as by port, since a kernel interface may share the port.
    if (load<Gid>(grh_before(payload.data()) + grh_source_offset).guid() == port_guid_ &&
        std::ranges::find(pair.siblings, source.qpn()) != pair.siblings.end()) {
      return false;
    }
    burst.kinds[i] |= kind_link_multicast;
  }
  const uint32_t protocol = burst.kinds[i] & kind_protocol_mask;
  const bool is_control =
      protocol == kind_arp || (protocol == kind_ipv6 && is_neighbour_message(payload));
  if ((arrivals.lent & only_packet(i)) != 0) {
    rte_mbuf* copy = is_control && reserve_ != nullptr ? make_packet(payload, reserve_) : nullptr;
    if (copy == nullptr) return reject(pair, Drop::no_buffer);
    copy->port = pair.interface();
    copy->packet_type = burst.kinds[i] ^ kind_plain;
    burst.set(i, copy);
  }
  // A host that asks for us from a new LID must get its answer there.
  if (is_control || lid_samples_.is_new(source.lid())) report_source(burst, i, source.lid());
  return true;
}

void Decapsulator::report_source(const PacketBurst& burst, size_t i, Lid lid) noexcept {
  const Bytes bytes = burst.first_segment(i);
  const uint32_t protocol = burst.kinds[i] & kind_protocol_mask;
  LidSample sample{.lid = lid, .interface = burst.ins[i]};
  if (protocol == kind_ipv6) {
    sample.source = read_at<IpAddress>(bytes, offsetof(Ipv6Header, source)).value_or(IpAddress{});
  } else {
    const size_t offset =
        protocol == kind_arp ? arp_sender_ip_offset : offsetof(Ipv4Header, source);
    sample.source = IpAddress::v4(read_at<Be32>(bytes, offset).value_or(0));
  }
  lid_samples_.report(sample);
}

}  // namespace ipoib
