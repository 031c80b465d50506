#include "ethernet/framer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

static_assert(std::endian::native == std::endian::little, "headers are built in words");

constexpr uint16_t header_size = sizeof(EthernetHeader);
constexpr size_t type_offset = offsetof(EthernetHeader, ether_type);
constexpr uint32_t shortest_payload = 46;
constexpr uint64_t unusual_flags =
    RTE_MBUF_F_RX_IP_CKSUM_BAD | RTE_MBUF_F_RX_VLAN_STRIPPED | borrowed_data;

// Whether others would see what we write around its data.
bool is_shared(const rte_mbuf* packet) noexcept {
  return (packet->ol_flags & borrowed_data) != 0 || rte_mbuf_refcnt_read(packet) != 1;
}

// Frames that are each in one buffer of the pool. Their data is found without waiting for the mbuf.
// With no calls in them, the loops over these stay in registers.
class PlainFrames {
 public:
  explicit PlainFrames(rte_mempool* pool) noexcept
      : pool_(pool), offset_(buffer_offset(pool) + RTE_PKTMBUF_HEADROOM) {}

  uint8_t* start_of(rte_mbuf* mbuf) const noexcept { return beyond_mbuf(mbuf, offset_); }
  bool has(rte_mbuf* mbuf) const noexcept {
    return is_as_allocated(mbuf) && (mbuf->ol_flags & unusual_flags) == 0 && mbuf->pool == pool_;
  }

 private:
  const rte_mempool* pool_;
  size_t offset_;
};

// The low two bytes of an entry if the frame is for the entry's MAC, and otherwise more than that.
uint64_t match(const std::atomic<uint64_t>& entry, const uint8_t* frame) noexcept {
  return entry.load(std::memory_order_acquire) ^ load<uint64_t>(frame) << 16;
}

EtherType type_at(const uint8_t* field) noexcept { return EtherType{uint16_t{load<Be16>(field)}}; }

uint64_t entry_of(const MacAddress& mac, uint16_t low) {
  return NextHop::ethernet(mac, 0).mac_word() << 16 | low;
}

// `tag_size` is that of its interface's own tag, which goes.
void keep_whole(rte_mbuf* frame, size_t tag_size, InterfaceId interface) noexcept {
  std::memmove(data_of(frame) + tag_size, data_of(frame), type_offset);
  rte_pktmbuf_adj(frame, tag_size);
  frame->ol_flags &= ~(RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_VLAN_STRIPPED);
  frame->port = interface;
  frame->packet_type = kind_frame;
}

// Of a frame for one of our interfaces.
struct Arrival {
  bool is_multicast;
  bool is_for_other_mac;
  bool has_other_tag;
  uint32_t kind;

  // The least that its interface must ask for to get it whole.
  WholeFrames whole_from() const noexcept {
    if (is_for_other_mac || has_other_tag || kind == kind_arp ||
        (is_multicast && kind == kind_ipv6)) {
      return WholeFrames::stacked;
    }
    return kind == kind_frame ? WholeFrames::other_types : WholeFrames::all;
  }
};

// A VLAN of 0 means no tag. Returns the header's size.
[[gnu::always_inline]] inline uint16_t write_header(uint8_t* end, NextHop to, uint64_t source,
                                                    uint16_t vlan, uint32_t type) noexcept {
  if (vlan == 0) {
    store(end - header_size, to.mac_word());
    store(end - sizeof source, source | uint64_t{type} << 48);
    return header_size;
  }
  store(end - header_size - vlan_tag_size, to.mac_word());
  store(end - sizeof source - vlan_tag_size, source | uint64_t{on_wire(EtherType::vlan)} << 48);
  store(end - vlan_tag_size, __builtin_bswap16(vlan) | type << 16);
  return header_size + vlan_tag_size;
}

}  // namespace

void insert_tag(rte_mbuf* frame, EtherType type, uint16_t tag) noexcept {
  rte_pktmbuf_prepend(frame, vlan_tag_size);
  uint8_t* const start = data_of(frame);
  std::memmove(start, start + vlan_tag_size, type_offset);
  store(start + type_offset, std::array<Be16, 2>{uint16_t(type), tag});
}

Framer::Framer(const MacAddress& mac, uint16_t mtu) : mtu_(mtu), mac_(mac) {
  for (auto& entry : by_vlan_) entry = entry_of(mac, absent);
  for (auto& entry : by_interface_) entry = absent;
}

void Framer::publish(InterfaceId interface, const Link& link) {
  const MacAddress mac = link.mac.value_or(mac_);
  whole_[interface] = link.whole;
  by_interface_[interface] = entry_of(mac, link.vlan);
  by_vlan_[link.vlan] = entry_of(mac, interface | (link.whole == WholeFrames::all ? not_plain : 0));
}

void Framer::set_mac(const MacAddress& mac) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(mac_, mac) == mac) return;
  for (auto& entry : by_vlan_) {
    if (uint16_t(entry) == absent) entry = entry_of(mac, absent);
  }
  for (const auto& [interface, link] : links_) publish(interface, link);
}

bool Framer::add_interface(InterfaceId interface, std::optional<uint16_t> vlan) {
  const uint16_t key = vlan.value_or(untagged) & vlan_mask;
  if (uint16_t(by_vlan_[key]) != absent) return false;
  remove_interface(interface);
  const std::scoped_lock lock(mutex_);
  publish(interface, links_[interface] = {key});
  return true;
}

void Framer::remove_interface(InterfaceId interface) {
  const std::scoped_lock lock(mutex_);
  const auto link = links_.extract(interface);
  if (!link) return;
  by_interface_[interface] = absent;
  by_vlan_[link.mapped().vlan] = entry_of(mac_, absent);
}

void Framer::set_reception(InterfaceId interface, const Reception& reception) {
  const std::scoped_lock lock(mutex_);
  Link& link = links_.at(interface);
  link.mac = reception.mac;
  link.whole = reception.whole;
  publish(interface, link);
}

void Framer::strip(PacketBurst& burst, const QueueContext& context) const noexcept {
  if (burst.count == 0) return;
  burst.pool = context.pool;
  PacketMask kept = burst.all();
  if (strip_alike(burst, context.pool)) return;
  for (const size_t i : Indices{strip_plain(burst, context.pool)}) {
    if (strip_any(burst.mbufs[i], *context.drops)) {
      burst.set(i, burst.mbufs[i]);
    } else {
      kept ^= only_packet(i);
    }
  }
  if (kept != burst.all()) burst.keep(kept);
}

// Takes the burst if all are plain untagged frames of one IP version, which it finds by comparing
// the start of each mbuf and frame with the first's.
[[gnu::noinline]] bool Framer::strip_alike(PacketBurst& burst, rte_mempool* pool) const noexcept {
  using Sixteen [[gnu::vector_size(16)]] = uint64_t;
  const PlainFrames frames(pool);
  if (!frames.has(burst.mbufs[0])) return false;
  const uint64_t interface = match(by_vlan_[untagged], frames.start_of(burst.mbufs[0]));
  uint32_t kind = 0;
  if (interface >= not_plain ||
      !read_ip_kind(load<uint16_t>(frames.start_of(burst.mbufs[0]) + type_offset), kind)) {
    return false;
  }
  const auto first_mbuf = load<Sixteen>(rearm_and_flags(burst.mbufs[0]));
  const auto first_frame = load<Sixteen>(frames.start_of(burst.mbufs[0]));
  Sixteen in_mbufs{};
  Sixteen in_frames{};
  const size_t count = burst.count;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) {
    rte_mbuf* const mbuf = burst.mbufs[i];
    if (mbuf->pool != pool) [[unlikely]]
      return false;
    in_mbufs |= load<Sixteen>(rearm_and_flags(mbuf)) ^ first_mbuf;
    in_frames |= load<Sixteen>(frames.start_of(mbuf)) ^ first_frame;
    burst.lengths[i] = mbuf->pkt_len;
  }
  uint32_t all_lengths = 0;
  for_each_below(count, [&](size_t i) {
    burst.headers[i] = frames.start_of(burst.mbufs[i]) + header_size;
    all_lengths |= burst.lengths[i] -= header_size;
  });
  burst.ins.fill(interface);
  burst.kinds.fill(kind | kind_plain);
  // All but `port`, the harmless flags, and the source MAC.
  return (in_mbufs[0] << 16 | (in_mbufs[1] & unusual_flags) | in_frames[0] << 16 |
          (in_frames[1] >> 32 & 0xffff) | all_lengths >> 31) == 0;
}

// Takes plain IP frames of any VLANs, and returns the others.
[[gnu::noinline]] PacketMask Framer::strip_plain(PacketBurst& burst,
                                                 rte_mempool* pool) const noexcept {
  const PlainFrames frames(pool);
  PacketMask others = 0;
  for (size_t i = 0, end = burst.count; i < end; ++i) {
    rte_mbuf* const mbuf = burst.mbufs[i];
    uint8_t* const frame = frames.start_of(mbuf);
    const auto take = [&](uint16_t vlan, int32_t size) {
      const uint64_t interface = match(by_vlan_[vlan], frame);
      const int32_t length = mbuf->data_len - size;
      uint32_t kind = 0;
      if (interface >= not_plain || length < 0 ||
          !read_ip_kind(load<uint16_t>(frame + size - sizeof(Be16)), kind)) [[unlikely]] {
        return false;
      }
      burst.headers[i] = frame + size;
      burst.lengths[i] = length;
      burst.kinds[i] = kind | kind_plain;
      burst.ins[i] = interface;
      return true;
    };
    const bool is_taken =
        frames.has(mbuf) &&
        (load<uint16_t>(frame + type_offset) == on_wire(EtherType::vlan)
             ? take(__builtin_bswap16(load<uint16_t>(frame + header_size)) & vlan_mask,
                    header_size + vlan_tag_size)
             : take(untagged, header_size));
    if (!is_taken) [[unlikely]]
      others |= only_packet(i);
  }
  return others;
}

bool Framer::strip_any(rte_mbuf* frame, Drops& drops) const noexcept {
  std::optional<InterfaceId> known;
  const auto refuse = [&](Drop reason) {
    drops.drop(frame, reason, known);
    return false;
  };
  if (frame->data_len < header_size) return refuse(Drop::truncated_frame);
  if ((frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0 &&
      uint16_t(by_vlan_[frame->vlan_tci & vlan_mask].load(std::memory_order_relaxed)) == absent) {
    insert_tag(frame, EtherType::vlan, frame->vlan_tci);
    frame->ol_flags &= ~RTE_MBUF_F_RX_VLAN_STRIPPED;
  }
  const uint8_t* data = data_of(frame);
  uint16_t header = header_size;
  uint16_t tag = untagged;
  if ((frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) {
    tag = frame->vlan_tci;
  } else if (type_at(data + type_offset) == EtherType::vlan) {
    header += vlan_tag_size;
    if (frame->data_len < header) return refuse(Drop::truncated_frame);
    tag = load<Be16>(data + header_size);
  }
  uint64_t found = match(by_vlan_[tag & vlan_mask], data);
  // A VLAN that has no interface may be one that Linux has on the untagged one.
  const bool is_unknown_vlan = uint16_t(found) == absent;
  if (is_unknown_vlan) {
    found = match(by_vlan_[untagged], data);
    header = header_size;
  }
  const auto interface = InterfaceId(found);
  const bool multicast = load<MacAddress>(data).is_multicast();
  const EtherType type = type_at(data + header - sizeof(Be16));
  const uint32_t kind = kind_of(type);
  const Arrival arrival{multicast, !multicast && found > UINT16_MAX,
                        is_unknown_vlan || is_tag(type), kind};
  if (uint16_t(found) != absent &&
      whole_[interface].load(std::memory_order_relaxed) >= arrival.whole_from()) {
    keep_whole(frame, header - header_size, interface);
    return true;
  }
  if (arrival.is_for_other_mac) return refuse(Drop::other_host);
  if (is_unknown_vlan || type == service_vlan) return refuse(Drop::unknown_vlan);
  known = interface;
  if (kind == kind_frame) return refuse(Drop::unknown_ether_type);

  if ((frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_BAD) != 0) {
    // Both bits together mean that the device vouches for nothing in the field.
    const bool bad = (frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_GOOD) == 0;
    if (bad && kind == kind_ipv4) return refuse(Drop::bad_ip_checksum);
    frame->ol_flags &= ~RTE_MBUF_F_RX_IP_CKSUM_MASK;
  }
  rte_pktmbuf_adj(frame, header);
  frame->port = interface;
  frame->packet_type = multicast ? kind | kind_link_multicast : kind;
  return true;
}

PacketMask Framer::prepend(PacketBurst& burst, const QueueContext& context,
                           Limits limits) const noexcept {
  const PacketMask all = burst.all();
  const PacketMask plain = !limits.frees_fast || burst.pool == context.pool ? burst.plain() : 0;
  if (plain == all && are_alike(burst.outs, all) && are_alike(burst.kinds, all) &&
      prepend_alike(burst)) {
    return all;
  }
  const PacketMask others = (all ^ plain) | (plain != 0 ? prepend_plain(burst, plain) : 0);
  if (others == 0) [[likely]]
    return all;

  PacketMask kept = all;
  for (const size_t i : Indices{others}) {
    burst.mbufs[i] = prepend_any(burst, i, context, limits);
    if (burst.mbufs[i] == nullptr) kept ^= only_packet(i);
  }
  rte_mbuf** next = burst.mbufs.data();
  for (const size_t i : Indices{kept}) *next++ = burst.mbufs[i];
  return kept;
}

// For plain packets of one interface and kind. False, with nothing done, if one is too short or too
// long.
[[gnu::noinline]] bool Framer::prepend_alike(PacketBurst& burst) const noexcept {
  const Source source = source_of(burst.outs[0]);
  const uint16_t vlan = source.vlan;
  if (vlan == absent || !burst.has_lengths_within(shortest_payload, mtu())) return false;
  const uint64_t mac = source.mac;
  const uint32_t type = wire_type_of(burst.kinds[0]);
  const size_t offset = buffer_offset(burst.pool);
  const auto prepend_all = [&](uint16_t tag) __attribute__((always_inline)) {
    for_each_below(burst.count, [&](size_t i) __attribute__((always_inline)) {
      const uint32_t length = burst.lengths[i];
      uint8_t* const end = burst.headers[i];
      rte_mbuf* const mbuf = burst.mbufs[i];
      const uint16_t size = write_header(end, burst.hops[i], mac, tag, type);
      describe_frame(mbuf, end - size, offset, length + size);
    });
  };
  // Two calls, so that each is made of constants.
  vlan == untagged ? prepend_all(untagged) : prepend_all(vlan);
  return true;
}

// Returns those that are too long, or have no interface.
[[gnu::noinline]] PacketMask Framer::prepend_plain(PacketBurst& burst,
                                                   PacketMask chosen) const noexcept {
  const uint32_t longest = mtu();
  const size_t offset = buffer_offset(burst.pool);
  PacketMask others = 0;
  for (const size_t i : Indices{chosen}) {
    const auto [mac, vlan] = source_of(burst.outs[i]);
    const uint32_t length = burst.lengths[i];
    if (length > longest || vlan == absent) [[unlikely]] {
      others |= only_packet(i);
      continue;
    }
    uint8_t* const end = burst.headers[i];
    rte_mbuf* const mbuf = burst.mbufs[i];
    const uint16_t size = write_header(end, burst.hops[i], mac, vlan, wire_type_of(burst.kinds[i]));
    describe_frame(mbuf, end - size, offset, std::max(length, shortest_payload) + size);
  }
  // Apart, since acknowledgements come among other packets at random.
  for (const size_t i : Indices{where_below(burst.lengths, shortest_payload) & chosen}) {
    store(burst.headers[i] + burst.lengths[i], std::array<uint8_t, 48>{});
  }
  return others;
}

// Null if it was dropped.
rte_mbuf* Framer::prepend_any(const PacketBurst& burst, size_t i, const QueueContext& context,
                              Limits limits) const noexcept {
  rte_mbuf* packet = burst.mbuf(i);
  const auto [mac, vlan] = source_of(burst.outs[i]);
  if (vlan == absent) {
    context.drops->drop(packet, Drop::interface_down);
    return nullptr;
  }
  if (is_frame(packet)) return tag_frame(packet, vlan, context, limits);
  packet = make_sendable(packet, shortest_payload, mtu(), context, limits);
  if (packet == nullptr) return nullptr;
  const uint16_t size =
      write_header(data_of(packet), burst.hops[i], mac, vlan, wire_type_of(burst.kinds[i]));
  rte_pktmbuf_prepend(packet, size);
  packet->ol_flags = 0;
  return packet;
}

rte_mbuf* Framer::tag_frame(rte_mbuf* frame, uint16_t vlan, const QueueContext& context,
                            Limits limits) const noexcept {
  const EtherType type = type_at(data_of(frame) + type_offset);
  if (vlan == untagged && type == EtherType::vlan) {
    const uint16_t tag = read_at<Be16>(first_segment(frame), header_size).value_or(Be16{});
    const uint16_t inner = tag & vlan_mask;
    // That VLAN is another interface's, and perhaps another tenant's.
    if (inner != untagged && uint16_t(by_vlan_[inner].load(std::memory_order_relaxed)) != absent) {
      context.drops->drop(frame, Drop::partition_isolation);
      return nullptr;
    }
  }
  const uint32_t longest = header_size + mtu() + (is_tag(type) ? vlan_tag_size : 0);
  frame = make_sendable(frame, header_size + shortest_payload, longest, context, limits);
  if (frame == nullptr) return nullptr;
  if (vlan != untagged) insert_tag(frame, EtherType::vlan, vlan);
  frame->ol_flags = 0;
  return frame;
}

rte_mbuf* Framer::make_sendable(rte_mbuf* packet, uint32_t shortest, uint32_t longest,
                                const QueueContext& context, Limits limits) noexcept {
  const auto refuse = [&](Drop reason) -> rte_mbuf* {
    context.drops->drop(packet, reason);
    return nullptr;
  };
  if (packet->pkt_len > longest) return refuse(Drop::frame_too_long);
  const bool runt = packet->pkt_len < shortest;
  if (is_shared(packet) || packet->nb_segs > (runt ? 1 : limits.most_segments) ||
      (limits.frees_fast && packet->pool != context.pool)) {
    rte_mbuf* copy = rte_pktmbuf_copy(packet, context.pool, 0, UINT32_MAX);
    if (copy == nullptr) return refuse(Drop::no_buffer);
    rte_pktmbuf_free(std::exchange(packet, copy));
  }
  if (runt) {
    static constexpr std::array<uint8_t, header_size + shortest_payload> zeros{};
    if (!append(packet, Bytes(zeros).first(shortest - packet->pkt_len), context.pool)) {
      return refuse(Drop::no_buffer);
    }
  }
  return packet->nb_segs > limits.most_segments ? refuse(Drop::too_many_segments) : packet;
}

}  // namespace ipoib
