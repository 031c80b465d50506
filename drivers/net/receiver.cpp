#include "net/receiver.hpp"

#include "device/buffers.hpp"
#include "net/translation.hpp"

namespace ipoib::net {
namespace {

// By PacketKind.
constexpr std::array<uint32_t, 4> packet_types{
    0, RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV6_EXT_UNKNOWN, RTE_PTYPE_L2_ETHER_ARP};

// The MACs are words. The header takes the place of the IPoIB header and the end of the GRH.
void write_header(uint8_t* ip, uint32_t protocol, uint64_t destination, uint64_t source) noexcept {
  store(ip - 16, destination << 16);
  store(ip - 8, source | uint64_t{wire_type_of(protocol)} << 48);
}

}  // namespace

void put_ethernet_header(rte_mbuf* packet, const MacAddress& source,
                         const PortShared& shared) noexcept {
  const uint32_t protocol = packet->packet_type & kind_protocol_mask;
  const Bytes bytes = first_segment(packet);
  uint64_t destination = shared.local_mac();
  if ((packet->packet_type & kind_link_multicast) != 0) {
    const bool is_ip = protocol != kind_arp && family_of(bytes);
    destination =
        word_of(is_ip ? MacAddress::of_group(destination_of(bytes)) : MacAddress::broadcast());
  }
  write_header(data_of(packet), protocol, destination, word_of(source));
  describe(packet, packet->data_off - ethernet_header_size, packet->pkt_len + ethernet_header_size,
           shared.port_id, packet_types[protocol]);
}

uint16_t Receiver::burst(rte_mbuf** frames, uint16_t room) noexcept {
  unsigned count = 0;
  uint64_t bytes = 0;
  for (Receiver* part = this; part != nullptr && count < room;
       part = part->next.load(std::memory_order_relaxed)) {
    if (!part->gate.try_enter()) continue;
    count += part->serve(frames + count, room - count, bytes);
    part->gate.leave();
  }
  polls.add();
  delivered.packets.add(count);
  delivered.bytes.add(bytes);
  return count;
}

unsigned Receiver::serve(rte_mbuf** frames, unsigned room, uint64_t& bytes) noexcept {
  unsigned count = 0;
  for (; count < room && backlog.front() != nullptr; backlog.pop()) {
    frames[count] = *backlog.front();
    bytes += frames[count++]->pkt_len;
  }
  // Bounded by what is polled, not by what is kept, so that a flood of drops cannot hold it.
  for (unsigned left = room - count; left != 0 && queue_ != nullptr;) {
    const unsigned wanted = std::min(left, burst_capacity);
    count += poll(frames + count, wanted, bytes);
    left = queue_->is_drained() ? 0 : left - wanted;
  }
  return count;
}

// Returns how many frames the application is to have now.
unsigned Receiver::poll(rte_mbuf** frames, unsigned most, uint64_t& bytes) noexcept {
  queue_->take_received(burst_, most);
  if (burst_.count == 0) return 0;
  PacketMask kept = burst_.all();
  const PacketMask others = frame_unicast_ip(frames);
  const PacketMask framed = kept ^ others;
  bytes += burst_.bytes_in(framed) + size_t{ethernet_header_size} * std::popcount(framed);
  if (others == 0) [[likely]]
    return burst_.count;
  for (const size_t i : Indices{others}) {
    const SourceAddress from = queue_->sources()[i];
    if (make_unusual_frame(burst_.mbuf(i), {from.lid(), from.qpn()})) {
      bytes += burst_.mbufs[i]->pkt_len;
    } else {
      kept ^= only_packet(i);
    }
  }
  for (const size_t i : Indices{kept}) *frames++ = burst_.mbufs[i];
  return std::popcount(kept);
}

// Frames what comes from known peers, and returns the other packets.
[[gnu::noinline]] PacketMask Receiver::frame_unicast_ip(rte_mbuf** frames) noexcept {
  // In locals, because the stores below could otherwise alias them.
  const std::atomic<uint64_t>* const sources = shared_.sources.first_entries();
  const SourceAddress* const origins = queue_->sources().data();
  const uint64_t destination = shared_.local_mac();
  const uint16_t port = shared_.port_id;
  const uint32_t mtu = shared_.mtu.load(std::memory_order_relaxed);
  const size_t offset = buffer_offset(burst_.pool) + ethernet_header_size;
  const size_t count = burst_.count;
  PacketMask others = burst_.all() & ~where(burst_.kinds, kind_plain | kind_ipv4);
  for (const size_t i : Indices{others & where(burst_.kinds, kind_plain | kind_ipv6)}) {
    if (!discovery_type(burst_.first_segment(i))) others ^= only_packet(i);
  }
  const auto frame = [&](size_t i) {
    const uint64_t entry = sources[size_t(origins[i].lid())].load(std::memory_order_relaxed);
    const uint32_t length = burst_.lengths[i];
    if (Qpn(entry >> SourceTable::qpn_shift) != origins[i].qpn() || length > mtu) [[unlikely]] {
      others |= only_packet(i);
      return;
    }
    rte_mbuf* const mbuf = frames[i] = burst_.mbufs[i];
    uint8_t* const ip = burst_.headers[i];
    const uint32_t protocol = burst_.kinds[i] & kind_protocol_mask;
    describe(mbuf, ip - beyond_mbuf(mbuf, offset), length + ethernet_header_size, port,
             packet_types[protocol]);
    write_header(ip, protocol, destination, SourceTable::mac_word_of(entry));
  };
  const PacketMask chosen = first_packets(count) ^ others;
  others == 0 ? for_each_in<true>(chosen, frame) : for_each_in<false>(chosen, frame);
  return others;
}

bool Receiver::make_unusual_frame(rte_mbuf* packet, Origin origin) noexcept {
  const std::optional<MacAddress> source = shared_.sources.find(origin);
  const bool is_multicast = (packet->packet_type & kind_link_multicast) != 0;
  if (packet->pkt_len > shared_.mtu.load(std::memory_order_relaxed)) {
    drops.drop(packet, Drop::too_big);
    return false;
  }
  if (carries_link_addresses(ether_type_of(packet->packet_type), first_segment(packet)) ||
      (is_multicast && !source)) {
    set_origin(packet, origin);
    if (!for_control.try_push(packet)) drops.drop(packet, Drop::control_queue_full);
    shared_.bell.ring();
    return false;
  }
  if (!source) {
    from_strangers.add();
    strangers.try_push(origin);
  }
  put_ethernet_header(packet, source.value_or(stranger_mac(origin)), shared_);
  return true;
}

void Receiver::take_turn() noexcept {
  if (queue_ == nullptr) return;
  std::array<rte_mbuf*, burst_capacity> packets;
  uint64_t bytes = 0;
  for (rte_mbuf* frame : Burst(packets.data(), poll(packets.data(), burst_capacity, bytes))) {
    if (!backlog.try_push(frame)) drops.drop(frame, Drop::receive_ring_full);
  }
}

void Receiver::discard_queued() noexcept {
  const auto discard = [this](auto& ring) {
    for (; ring.front() != nullptr; ring.pop()) drops.drop(*ring.front(), Drop::shutdown);
  };
  discard(for_control);
  discard(backlog);
  while (strangers.front() != nullptr) strangers.pop();
}

}  // namespace ipoib::net
