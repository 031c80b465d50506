#include "port/ethernet/framer.hpp"

#include <rte_prefetch.h>

#include <bit>

#include "port/buffers.hpp"
#include "wire/ip.hpp"

namespace ipoib {
namespace {

static_assert(std::endian::native == std::endian::little, "headers are built in words");

constexpr uint16_t header_size = sizeof(EthernetHeader);
constexpr size_t type_offset = offsetof(EthernetHeader, ether_type);
constexpr uint32_t shortest_payload = 46;
constexpr uint64_t borrowed_data = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;

constexpr uint16_t on_wire(EtherType type) { return __builtin_bswap16(uint16_t(type)); }

// The upper half of a header's last four bytes, by PacketKind.
constexpr std::array<uint32_t, 4> type_words{0, uint32_t{on_wire(EtherType::ipv4)} << 16,
                                             uint32_t{on_wire(EtherType::ipv6)} << 16,
                                             uint32_t{on_wire(EtherType::arp)} << 16};

void accept(rte_mbuf* frame, uint16_t header, uint16_t interface, uint32_t kind) noexcept {
  frame->data_off += header;
  frame->data_len -= header;
  frame->pkt_len -= header;
  frame->port = interface;
  frame->packet_type = kind;
}

// Whether others would see what we write around its data.
bool is_shared(const rte_mbuf* packet) noexcept {
  return (packet->ol_flags & borrowed_data) != 0 || rte_mbuf_refcnt_read(packet) != 1;
}

// One buffer, and all its own.
bool is_plain(const rte_mbuf* packet) noexcept {
  // refcnt and nb_segs lie side by side.
  return load<uint32_t>(&packet->refcnt) == 0x10001 && (packet->ol_flags & borrowed_data) == 0;
}

constexpr uint64_t unusual_flags = RTE_MBUF_F_RX_IP_CKSUM_BAD | RTE_MBUF_F_RX_VLAN_STRIPPED;

// Takes untagged IP frames for this MAC, and stops at the first that is anything else. With no
// calls in it, this loop and the next stay in registers.
[[gnu::noinline]] size_t strip_plain(Burst frames, uint64_t mac, uint16_t interface) noexcept {
  size_t count = 0;
  for (; count < frames.size(); ++count) {
    rte_mbuf* frame = frames[count];
    const uint8_t* data = data_of(frame);
    const auto type = load<uint16_t>(data + type_offset);
    uint32_t kind = kind_ipv4;
    if (type != on_wire(EtherType::ipv4)) {
      if (type != on_wire(EtherType::ipv6)) [[unlikely]]
        break;
      kind = kind_ipv6;
    }
    if (load<uint64_t>(data) << 16 != mac << 16 || (frame->ol_flags & unusual_flags) != 0 ||
        frame->data_len < header_size) [[unlikely]] {
      break;
    }
    accept(frame, header_size, interface, kind);
  }
  return count;
}

// Puts untagged headers on packets, up to the first that is not fit to send as it is.
[[gnu::noinline]] size_t prepend_plain(Burst packets, const NextHop* hops, uint64_t mac,
                                       uint16_t mtu) noexcept {
  const uint32_t length_range = mtu - shortest_payload;
  size_t count = 0;
  for (; count < packets.size(); ++count) {
    rte_mbuf* packet = packets[count];
    const uint32_t length = packet->pkt_len;
    if (length - shortest_payload > length_range || !is_plain(packet)) [[unlikely]]
      break;
    uint8_t* const end = data_of(packet);
    const uint64_t type = type_words[packet->packet_type & kind_protocol_mask];
    packet->data_off -= header_size;
    packet->pkt_len = length + header_size;
    packet->data_len = length + header_size;
    packet->ol_flags = 0;
    store(end - header_size, hops[count].mac_word());
    store(end - sizeof mac, mac | type << 32);
  }
  return count;
}

}  // namespace

Framer::Framer(const MacAddress& mac, uint16_t mtu)
    : mac_word_(NextHop::ethernet(mac, 0).mac_word()), mtu_(mtu) {
  for (auto& interface : interface_of_vlan_) interface = absent;
  for (auto& vlan : vlan_of_interface_) vlan = absent;
}

void Framer::set_mac(const MacAddress& mac) { mac_word_ = NextHop::ethernet(mac, 0).mac_word(); }

bool Framer::add_interface(InterfaceId interface, std::optional<uint16_t> vlan) {
  const uint16_t key = vlan.value_or(untagged) & vlan_mask;
  if (interface_of_vlan_[key] != absent) return false;
  remove_interface(interface);
  vlan_of_interface_[interface] = key;
  interface_of_vlan_[key] = interface;
  return true;
}

void Framer::remove_interface(InterfaceId interface) {
  const uint16_t vlan = vlan_of_interface_[interface].exchange(absent);
  if (vlan != absent) interface_of_vlan_[vlan] = absent;
}

unsigned Framer::strip(Burst frames, Drops& drops) const noexcept {
  const uint16_t interface = interface_of_vlan_[untagged].load(std::memory_order_acquire);
  const uint64_t mac = mac_word_.load(std::memory_order_relaxed);
  for (const rte_mbuf* frame : frames) rte_prefetch0(data_of(frame));
  unsigned kept = interface == absent ? 0 : strip_plain(frames, mac, interface);
  for (rte_mbuf* frame : frames.subspan(kept)) {
    if (strip_any(frame, mac, drops)) frames[kept++] = frame;
  }
  return kept;
}

bool Framer::strip_any(rte_mbuf* frame, uint64_t mac, Drops& drops) const noexcept {
  const auto refuse = [&](Drop reason) {
    drops.drop(frame, reason);
    return false;
  };
  if (frame->data_len < header_size) return refuse(Drop::truncated_frame);
  const uint8_t* data = data_of(frame);
  const bool multicast = load<MacAddress>(data).is_multicast();
  if (!multicast && (load<uint64_t>(data) ^ mac) << 16 != 0) return refuse(Drop::other_host);

  uint16_t header = header_size;
  uint16_t tag = untagged;
  if ((frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) {
    tag = frame->vlan_tci;
  } else if (load<uint16_t>(data + type_offset) == on_wire(EtherType::vlan)) {
    header += vlan_tag_size;
    if (frame->data_len < header) return refuse(Drop::truncated_frame);
    tag = load<Be16>(data + header_size);
  }
  const uint16_t interface = interface_of_vlan_[tag & vlan_mask].load(std::memory_order_acquire);
  if (interface == absent) return refuse(Drop::unknown_vlan);
  const uint32_t kind = kind_of(EtherType{uint16_t{load<Be16>(data + header - sizeof(Be16))}});
  if (kind == 0) return refuse(Drop::unknown_ether_type);

  if ((frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_BAD) != 0) {
    // Both bits together mean that the device vouches for nothing in the field.
    const bool bad = (frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_GOOD) == 0;
    if (bad && kind == kind_ipv4) return refuse(Drop::bad_ip_checksum);
    frame->ol_flags &= ~RTE_MBUF_F_RX_IP_CKSUM_MASK;
  }
  accept(frame, header, interface, multicast ? kind | kind_link_multicast : kind);
  return true;
}

unsigned Framer::prepend(InterfaceId interface, Burst packets, const NextHop* hops,
                         const QueueContext& context, uint16_t most_segments) const noexcept {
  const uint16_t vlan = vlan_of_interface_[interface].load(std::memory_order_acquire);
  if (vlan == absent) [[unlikely]] {
    context.drops->drop(packets, Drop::interface_down);
    return 0;
  }
  // Three overlapping stores write either header: the last covers the tag's control word, or else
  // the end of the source MAC.
  const bool tagged = vlan != untagged;
  const uint16_t header = tagged ? header_size + vlan_tag_size : header_size;
  const uint64_t mac = mac_word_.load(std::memory_order_relaxed);
  const uint64_t source_word = mac | uint64_t{on_wire(EtherType::vlan)} << 48;
  const uint32_t before_type = tagged ? __builtin_bswap16(vlan) : uint32_t(mac >> 32);
  const uint32_t length_range = mtu_ - shortest_payload;

  unsigned kept = tagged ? 0 : prepend_plain(packets, hops, mac, mtu_);
  hops += kept;
  for (rte_mbuf* packet : packets.subspan(kept)) {
    const uint64_t destination = (hops++)->mac_word();
    if (packet->pkt_len - shortest_payload > length_range || !is_plain(packet)) [[unlikely]] {
      packet = make_sendable(packet, context, most_segments);
      if (packet == nullptr) continue;
    }
    uint8_t* const end = data_of(packet);
    const uint32_t last_word = before_type | type_words[packet->packet_type & kind_protocol_mask];
    packet->data_off -= header;
    packet->data_len += header;
    packet->pkt_len += header;
    packet->ol_flags = 0;
    store(end - header, destination);
    store(end - header + sizeof(MacAddress), source_word);
    store(end - sizeof last_word, last_word);
    packets[kept++] = packet;
  }
  return kept;
}

[[gnu::noinline, gnu::cold]] rte_mbuf* Framer::make_sendable(
    rte_mbuf* packet, const QueueContext& context, uint16_t most_segments) const noexcept {
  const auto refuse = [&](Drop reason) -> rte_mbuf* {
    context.drops->drop(packet, reason);
    return nullptr;
  };
  if (packet->pkt_len > mtu_) return refuse(Drop::frame_too_long);
  const bool runt = packet->pkt_len < shortest_payload;
  if (is_shared(packet) || packet->nb_segs > (runt ? 1 : most_segments)) {
    rte_mbuf* copy = rte_pktmbuf_copy(packet, context.pool, 0, UINT32_MAX);
    if (copy == nullptr) return refuse(Drop::no_buffer);
    rte_pktmbuf_free(std::exchange(packet, copy));
  }
  if (runt) {
    static constexpr std::array<uint8_t, shortest_payload> zeros{};
    if (!append(packet, Bytes(zeros).subspan(packet->pkt_len), context.pool)) {
      return refuse(Drop::no_buffer);
    }
  }
  return packet->nb_segs > most_segments ? refuse(Drop::too_many_segments) : packet;
}

}  // namespace ipoib
