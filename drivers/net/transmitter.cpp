#include "net/transmitter.hpp"

#include <algorithm>

#include "device/buffers.hpp"
#include "net/translation.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib::net {
namespace {

// Enough to tell what a frame is.
constexpr uint32_t telling_bytes = 128;

EtherType type_of_frame(const uint8_t* frame) noexcept {
  return EtherType{__builtin_bswap16(load<uint16_t>(frame + offsetof(EthernetHeader, ether_type)))};
}

// A multicast MAC holds only part of its group's address, but the IP header has all of it.
IpAddress group_of_packet(Bytes packet) noexcept {
  return family_of(packet) && destination_of(packet).is_multicast()
             ? destination_of(packet)
             : IpAddress::limited_broadcast();
}

}  // namespace

uint16_t Transmitter::burst(rte_mbuf** frames, uint16_t count) noexcept {
  if (!gate.try_enter()) [[unlikely]]
    return defer({frames, count});
  size_t taken = 0;
  if (setup_.worker != nullptr && catch_up(/*drop_excess=*/false)) {
    while (taken < count) {
      const size_t offered = std::min<size_t>(count - taken, burst_capacity);
      const size_t accepted = take({frames + taken, offered});
      taken += accepted;
      if (accepted < offered) break;
    }
  }
  gate.leave();
  return taken;
}

uint16_t Transmitter::defer(Burst frames) noexcept {
  size_t taken = 0;
  while (taken < frames.size() && deferred_.try_push(frames[taken])) ++taken;
  if (taken != 0) shared_.bell.ring();
  return taken;
}

bool Transmitter::tend() noexcept {
  const auto has_packets = [this] {
    return setup_.worker->rings().injections.front() != nullptr || deferred_.front() != nullptr;
  };
  const bool has_chores =
      has_sends_in_flight_.load(std::memory_order_relaxed) || setup_.worker->owes_report();
  const bool is_idle = setup_.worker->turns() == turns_when_tended_;
  if ((has_packets() || (has_chores && is_idle)) && gate.try_enter()) {
    catch_up(/*drop_excess=*/false);
    gate.leave();
  }
  turns_when_tended_ = setup_.worker->turns();
  return has_packets();
}

// What a worker does between bursts. Returns whether no earlier packet is left waiting.
bool Transmitter::catch_up(bool drop_excess) noexcept {
  if (queue_ != nullptr && queue_->datagrams_in_flight() != 0) queue_->reap_sends();
  has_sends_in_flight_.store(queue_ != nullptr && queue_->datagrams_in_flight() != 0,
                             std::memory_order_relaxed);
  const auto send = [&](const Injection& injection) { return inject(injection, drop_excess); };
  if (!setup_.worker->frame_turn(send, [] {})) return false;
  for (unsigned left = deferred_.capacity(); deferred_.front() != nullptr; deferred_.pop()) {
    if (left-- == 0 || take({deferred_.front(), 1}) == 0) return false;
  }
  return true;
}

// False if it must wait for room.
bool Transmitter::inject(const Injection& injection, bool drop_excess) noexcept {
  rte_mbuf* const packet = injection.packet;
  if (injection.action == Injection::Action::unreachable) return refuse(packet, injection.reason);
  if (!room()) return refuse(packet, Drop::link_down);
  if (packet->pkt_len > injection.hop.mtu()) return refuse(packet, Drop::frame_too_long);
  if (room() == 0U && !drop_excess) return false;
  batch_.add(PacketBurst::Entry::of(packet, only_interface, injection.hop));
  post();
  return true;
}

// Nothing while the link is down. Out of line, GCC returns it through memory, and that stalls.
[[gnu::always_inline]] inline std::optional<uint32_t> Transmitter::room() const noexcept {
  if (queue_ == nullptr || !shared_.is_up.load(std::memory_order_relaxed)) return std::nullopt;
  return queue_->room(only_interface);
}

// At most burst_capacity of them. Returns how many it took.
size_t Transmitter::take(Burst frames) noexcept {
  const std::optional<uint32_t> space = room();
  if (space) frames = frames.first(std::min<size_t>(frames.size(), *space));
  size_t taken = 0;
  while (taken < frames.size()) {
    if (space) taken += take_plain(frames.subspan(taken));
    if (taken == frames.size() || !take_unusual(frames[taken], space.has_value())) break;
    ++taken;
  }
  if (batch_.count != 0) post();
  return taken;
}

// Takes unicast IP for peers that have a path, up to the first frame that is anything else.
[[gnu::noinline]] size_t Transmitter::take_plain(Burst frames) noexcept {
  // In locals, because the stores below could otherwise alias them.
  const NeighbourTable::Reader neighbours = setup_.tables->neighbours.reader();
  if (batch_.plain() == 0) batch_.pool = recent_pool_;
  const rte_mempool* const pool = batch_.pool;
  const uint32_t mtu = shared_.mtu.load(std::memory_order_relaxed);
  const size_t first = batch_.count;
  size_t i = first;
  for (rte_mbuf* frame : frames) {
    const uint32_t length = frame->pkt_len - ethernet_header_size;
    if (!is_sole_buffer(frame) || frame->pool != pool || length - 1 >= mtu) [[unlikely]]
      break;
    uint8_t* const start = data_of(frame);
    uint8_t* const ip = start + ethernet_header_size;
    uint32_t kind = kind_ipv4;
    if (type_of_frame(start) != EtherType::ipv4) [[unlikely]] {
      if (type_of_frame(start) != EtherType::ipv6 || discovery_type({ip, length})) break;
      kind = kind_ipv6;
    }
    const Neighbour& neighbour =
        neighbours.record_of(only_interface, hop_key_start, hop_key_end(load<uint64_t>(start)));
    const NextHop hop = neighbour.hop.load(std::memory_order_acquire);
    if (length > hop.mtu()) [[unlikely]]
      break;
    neighbour.mark_used();
    batch_.mbufs[i] = frame;
    batch_.headers[i] = ip;
    batch_.lengths[i] = length;
    batch_.kinds[i] = kind | kind_plain;
    batch_.hops[i++] = hop;
  }
  batch_.count = i;
  return i - first;
}

// False if there is no room for it, and then it is untouched.
bool Transmitter::take_unusual(rte_mbuf* frame, bool is_up) noexcept {
  if (frame->pkt_len <= ethernet_header_size) return refuse(frame, Drop::truncated_frame);
  std::array<uint8_t, telling_bytes> copy;
  const uint32_t length = std::min(frame->pkt_len, telling_bytes);
  const auto* start = static_cast<const uint8_t*>(rte_pktmbuf_read(frame, 0, length, copy.data()));
  if (start == nullptr) return refuse(frame, Drop::truncated_frame);
  const EtherType type = type_of_frame(start);
  if (kind_of(type) == 0) return refuse(frame, Drop::unknown_ether_type);
  if (frame->pkt_len - ethernet_header_size > shared_.mtu.load(std::memory_order_relaxed)) {
    return refuse(frame, Drop::frame_too_long);
  }

  const auto destination = load<MacAddress>(start);
  const Bytes packet(start + ethernet_header_size, length - ethernet_header_size);
  // Punted even with the link down: they say which addresses and groups the application has.
  if (carries_link_addresses(type, packet) ||
      (destination.is_multicast() && is_membership_message(packet))) {
    if (for_control.back() == nullptr) return false;
    if (rte_mbuf* message = strip(frame, type, /*in_one_buffer=*/true)) {
      for_control.try_push(message);
      shared_.bell.ring();
    }
    return true;
  }
  if (!is_up) return refuse(frame, Drop::link_down);
  return route(frame, type,
               destination.is_multicast() ? group_of_packet(packet) : hop_key(destination));
}

bool Transmitter::route(rte_mbuf* frame, EtherType type, const IpAddress& key) noexcept {
  const NeighbourTable& table = setup_.tables->neighbours;
  const Neighbour& neighbour = table[table.reader().find(only_interface, key)];
  const NextHop hop = neighbour.hop.load(std::memory_order_acquire);
  auto& waiting = setup_.worker->rings().waiting_packets;
  if (!hop.is_resolved() && waiting.back() == nullptr) return false;
  if (hop.is_resolved() && frame->pkt_len - ethernet_header_size > hop.mtu()) {
    return refuse(frame, Drop::frame_too_long);
  }
  rte_mbuf* const packet = strip(frame, type, /*in_one_buffer=*/false);
  if (packet == nullptr) return true;
  if (!hop.is_resolved()) {
    waiting.try_push({packet, key, only_interface});
    shared_.bell.ring();
    return true;
  }
  neighbour.mark_used();
  batch_.add(PacketBurst::Entry::of(packet, only_interface, hop));
  return true;
}

// The IPoIB header overwrites the end of the Ethernet header, so nobody else may hold that.
bool Transmitter::can_send_in_place(rte_mbuf* frame) noexcept {
  if (rte_mbuf_refcnt_read(frame) != 1 || (frame->ol_flags & borrowed_data) != 0 ||
      frame->nb_segs > most_segments || frame->data_len < ethernet_header_size) {
    return false;
  }
  for (rte_mbuf* part = frame; part != nullptr; part = part->next) {
    const rte_mbuf* owner = RTE_MBUF_CLONED(part) ? rte_mbuf_from_indirect(part) : part;
    if (RTE_MBUF_HAS_EXTBUF(owner) || std::ranges::count(setup_.pools, owner->pool) == 0) {
      return false;
    }
  }
  recent_pool_ = frame->pool;
  return true;
}

// Gives the packet within the frame, in a buffer that we may change. Null if it was dropped.
rte_mbuf* Transmitter::strip(rte_mbuf* frame, EtherType type, bool in_one_buffer) noexcept {
  if (!can_send_in_place(frame) || (in_one_buffer && frame->nb_segs > 1)) {
    rte_mbuf* const copy = rte_pktmbuf_alloc(setup_.pools[0]);
    if (copy == nullptr) {
      refuse(frame, Drop::no_buffer);
      return nullptr;
    }
    // With the usual headroom, a buffer of the default size is short of the default MTU.
    copy->data_off = RTE_PKTMBUF_HEADROOM / 2;
    copy->pkt_len = copy->data_len = frame->pkt_len;
    const void* bytes = rte_pktmbuf_read(frame, 0, frame->pkt_len, data_of(copy));
    if (bytes != data_of(copy) && bytes != nullptr)
      std::memcpy(data_of(copy), bytes, copy->pkt_len);
    rte_pktmbuf_free(std::exchange(frame, copy));
    if (bytes == nullptr) {
      refuse(frame, Drop::truncated_frame);
      return nullptr;
    }
    copied.add();
  }
  rte_pktmbuf_adj(frame, ethernet_header_size);
  frame->packet_type = kind_of(type);
  return frame;
}

void Transmitter::post() noexcept {
  const PacketMask taken = queue_->send(batch_);
  const size_t count = std::popcount(taken);
  sent.add(count, batch_.bytes_in(taken) + count * ethernet_header_size);
  batch_.count = 0;
  has_sends_in_flight_.store(true, std::memory_order_relaxed);
}

// Returns true, as the frame is taken: one that can never be sent would block those behind it.
bool Transmitter::refuse(rte_mbuf* frame, Drop reason) noexcept {
  drops.drop(frame, reason);
  return true;
}

void Transmitter::stop() noexcept {
  const auto discard = [this](auto& ring) {
    for (; ring.front() != nullptr; ring.pop()) refuse(*ring.front(), Drop::shutdown);
  };
  discard(for_control);
  discard(deferred_);
  setup_ = {};
  recent_pool_ = nullptr;
}

}  // namespace ipoib::net
