#include "ethernet/framer.hpp"

#include <algorithm>
#include <bit>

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

// Unicast frames for our MAC, each in one buffer of the pool. Their data is found without waiting
// for the mbuf. With no calls in them, the loops over these stay in registers.
class PlainFrames {
 public:
  PlainFrames(rte_mempool* pool, uint64_t mac) noexcept
      : pool_(pool), offset_(buffer_offset(pool) + RTE_PKTMBUF_HEADROOM), mac_(mac << 16) {}

  uint8_t* start_of(rte_mbuf* mbuf) const noexcept { return beyond_mbuf(mbuf, offset_); }
  bool has(rte_mbuf* mbuf) const noexcept {
    return is_as_allocated(mbuf) && (mbuf->ol_flags & unusual_flags) == 0 && mbuf->pool == pool_ &&
           load<uint64_t>(start_of(mbuf)) << 16 == mac_;
  }

 private:
  const rte_mempool* pool_;
  size_t offset_;
  uint64_t mac_;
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

Framer::Framer(const MacAddress& mac, uint16_t mtu)
    : mac_word_(NextHop::ethernet(mac, 0).mac_word()), mtu_(mtu) {
  for (auto& interface : interface_of_vlan_) interface = absent;
  for (auto& vlan : vlan_of_interface_) vlan = absent;
}

// A needless store would take the cache line from every worker.
void Framer::set_mac(const MacAddress& mac) {
  const uint64_t word = NextHop::ethernet(mac, 0).mac_word();
  if (mac_word_ != word) mac_word_ = word;
}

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
  const PlainFrames frames(pool, mac_word_.load(std::memory_order_relaxed));
  const uint16_t interface = interface_of_vlan_[untagged].load(std::memory_order_acquire);
  uint32_t kind = 0;
  if (interface == absent || !frames.has(burst.mbufs[0]) ||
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
  const PlainFrames frames(pool, mac_word_.load(std::memory_order_relaxed));
  PacketMask others = 0;
  for (size_t i = 0, end = burst.count; i < end; ++i) {
    rte_mbuf* const mbuf = burst.mbufs[i];
    uint8_t* const frame = frames.start_of(mbuf);
    const auto take = [&](uint16_t vlan, int32_t size) {
      const uint16_t interface = interface_of_vlan_[vlan].load(std::memory_order_acquire);
      const int32_t length = mbuf->data_len - size;
      uint32_t kind = 0;
      if (interface == absent || length < 0 ||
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
  const uint64_t mac = mac_word_.load(std::memory_order_relaxed);
  std::optional<InterfaceId> known;
  const auto refuse = [&](Drop reason) {
    drops.drop(frame, reason, known);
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
  known = InterfaceId(interface);
  const uint32_t kind = kind_of(EtherType{uint16_t{load<Be16>(data + header - sizeof(Be16))}});
  if (kind == 0) return refuse(Drop::unknown_ether_type);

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
  const uint16_t vlan = vlan_of_interface_[burst.outs[0]].load(std::memory_order_acquire);
  if (vlan == absent || !burst.has_lengths_within(shortest_payload, mtu())) return false;
  const uint64_t mac = mac_word_.load(std::memory_order_relaxed);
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
  const uint64_t mac = mac_word_.load(std::memory_order_relaxed);
  const uint32_t longest = mtu();
  const size_t offset = buffer_offset(burst.pool);
  PacketMask others = 0;
  for (const size_t i : Indices{chosen}) {
    const uint16_t vlan = vlan_of_interface_[burst.outs[i]].load(std::memory_order_acquire);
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
  const uint16_t vlan = vlan_of_interface_[burst.outs[i]].load(std::memory_order_acquire);
  if (vlan == absent) {
    context.drops->drop(packet, Drop::interface_down);
    return nullptr;
  }
  packet = make_sendable(packet, context, limits);
  if (packet == nullptr) return nullptr;
  const uint16_t size =
      write_header(data_of(packet), burst.hops[i], mac_word_.load(std::memory_order_relaxed), vlan,
                   wire_type_of(burst.kinds[i]));
  rte_pktmbuf_prepend(packet, size);
  packet->ol_flags = 0;
  return packet;
}

rte_mbuf* Framer::make_sendable(rte_mbuf* packet, const QueueContext& context,
                                Limits limits) const noexcept {
  const auto refuse = [&](Drop reason) -> rte_mbuf* {
    context.drops->drop(packet, reason);
    return nullptr;
  };
  if (packet->pkt_len > mtu()) return refuse(Drop::frame_too_long);
  const bool runt = packet->pkt_len < shortest_payload;
  if (is_shared(packet) || packet->nb_segs > (runt ? 1 : limits.most_segments) ||
      (limits.frees_fast && packet->pool != context.pool)) {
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
  return packet->nb_segs > limits.most_segments ? refuse(Drop::too_many_segments) : packet;
}

}  // namespace ipoib
