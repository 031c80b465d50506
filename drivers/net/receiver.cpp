#include "net/receiver.hpp"

#include "net/translation.hpp"
#include "port/buffers.hpp"

namespace ipoib::net {
namespace {

// By PacketKind.
constexpr std::array<uint32_t, 4> packet_types{
    0, RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV6_EXT_UNKNOWN, RTE_PTYPE_L2_ETHER_ARP};
constexpr std::array<uint64_t, 4> header_ends = [] {
  std::array<uint64_t, 4> words{};
  for (uint32_t kind = 0; kind < words.size(); ++kind) {
    words[kind] = uint64_t{__builtin_bswap16(uint16_t(ether_type_of(kind)))} << 48;
  }
  return words;
}();

// The MACs are words. The header takes the place of the IPoIB header and the end of the GRH.
void write_header(uint8_t* ip, uint32_t protocol, uint64_t destination, uint64_t source) noexcept {
  store(ip - 16, destination << 16);
  store(ip - 8, source | header_ends[protocol]);
}

// Frames unicast IP from known peers.
class FrameTaker final : public PlainTaker {
 public:
  explicit FrameTaker(const Station& station) : station_(station) {}

  size_t take(const PlainDatagrams& datagrams, rte_mbuf** frames) noexcept override {
    const std::atomic<uint64_t>* const sources = station_.sources.first_entries();
    const uint64_t destination = station_.local_mac();
    const uint16_t port = station_.port_id;
    const uint16_t offset = datagrams.ip_offset() - ethernet_header_size;
    const uint32_t longest =
        std::min<uint32_t>(station_.mtu.load(std::memory_order_relaxed), datagrams.capacity());
    uint64_t sum = 0;
    const size_t taken = datagrams.take_each(
        frames, longest,
        [&](rte_mbuf* frame, MutableBytes ip, uint32_t kind, const ibv_wc& completion) {
          const uint64_t entry = sources[completion.slid].load(std::memory_order_relaxed);
          if (entry >> SourceTable::qpn_shift != completion.src_qp ||
              (kind == kind_ipv6 && discovery_type(ip))) {
            return false;
          }
          const uint32_t length = ip.size() + ethernet_header_size;
          describe_received(frame, offset, length, port, packet_types[kind]);
          write_header(ip.data(), kind, destination, SourceTable::mac_word_of(entry));
          sum += length;
          return true;
        });
    count += taken;
    bytes += sum;
    return taken;
  }

  size_t count = 0;
  uint64_t bytes = 0;

 private:
  const Station& station_;
};

}  // namespace

void put_ethernet_header(rte_mbuf* packet, const MacAddress& source,
                         const Station& station) noexcept {
  const uint32_t protocol = packet->packet_type & kind_protocol_mask;
  const Bytes bytes = first_segment(packet);
  uint64_t destination = station.local_mac();
  if ((packet->packet_type & kind_link_multicast) != 0) {
    const bool is_ip = protocol != kind_arp && family_of(bytes);
    destination =
        word_of(is_ip ? MacAddress::of_group(destination_of(bytes)) : MacAddress::broadcast());
  }
  write_header(data_of(packet), protocol, destination, word_of(source));
  describe_received(packet, packet->data_off - ethernet_header_size,
                    packet->pkt_len + ethernet_header_size, station.port_id,
                    packet_types[protocol]);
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
    const unsigned wanted = std::min(left, burst_size);
    count += poll(frames + count, wanted, bytes);
    left = queue_->is_drained() ? 0 : left - wanted;
  }
  return count;
}

// Returns how many frames the application is to have now.
unsigned Receiver::poll(rte_mbuf** frames, unsigned most, uint64_t& bytes) noexcept {
  FrameTaker taker(station_);
  const Burst packets(frames, queue_->take_received(frames, most, taker));
  size_t kept = taker.count;
  bytes += taker.bytes;
  for (rte_mbuf* packet : packets.subspan(kept)) {
    if (!make_unusual_frame(packet)) continue;
    bytes += packet->pkt_len;
    packets[kept++] = packet;
  }
  return kept;
}

bool Receiver::make_unusual_frame(rte_mbuf* packet) noexcept {
  const Origin origin = origin_of(packet);
  const std::optional<MacAddress> source = station_.sources.find(origin);
  const bool is_multicast = (packet->packet_type & kind_link_multicast) != 0;
  if (packet->pkt_len > station_.mtu.load(std::memory_order_relaxed)) {
    drops.drop(packet, Drop::too_big);
    return false;
  }
  if (carries_link_addresses(ether_type_of(packet->packet_type), first_segment(packet)) ||
      (is_multicast && !source)) {
    if (!for_control.try_push(packet)) drops.drop(packet, Drop::control_queue_full);
    station_.bell.ring();
    return false;
  }
  if (!source) {
    from_strangers.add();
    strangers.try_push(origin);
  }
  put_ethernet_header(packet, source.value_or(stranger_mac(origin)), station_);
  return true;
}

void Receiver::take_turn() noexcept {
  if (queue_ == nullptr) return;
  std::array<rte_mbuf*, burst_size> packets;
  uint64_t bytes = 0;
  for (rte_mbuf* frame : Burst(packets.data(), poll(packets.data(), burst_size, bytes))) {
    if (!backlog.try_push(frame)) drops.drop(frame, Drop::receive_ring_full);
  }
}

void Receiver::discard_mail() noexcept {
  const auto discard = [this](auto& ring) {
    for (; ring.front() != nullptr; ring.pop()) drops.drop(*ring.front(), Drop::shutdown);
  };
  discard(for_control);
  discard(backlog);
  while (strangers.front() != nullptr) strangers.pop();
}

}  // namespace ipoib::net
