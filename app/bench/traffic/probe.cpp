#include "bench/traffic/probe.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib::bench {
namespace {

bool is_intact(const rte_mbuf* arrival, const TestPacket& expected) noexcept {
  if (!expected.has_intact_head(first_segment(arrival))) return false;
  size_t offset = 0;
  for (const rte_mbuf* segment = arrival; segment != nullptr; segment = segment->next) {
    if (!expected.has_intact_fill(first_segment(segment), offset)) return false;
    offset += segment->data_len;
  }
  return true;
}

bool answer_ping(rte_mbuf* packet) noexcept {
  const std::optional<Echo> echo = Echo::parse(first_segment(packet));
  if (!echo || echo->is_reply) return false;
  packet->pkt_len = packet->data_len = echo->reply().write(first_segment(packet));
  return packet->pkt_len != 0;
}

}  // namespace

void Sender::stamp_all(Burst packets, InterfaceId interface, Instant now,
                       const auto& fill) noexcept {
  // Locals, which the compiler knows that no store to a packet changes.
  const Stamper stamper = stamper_;
  const uint32_t kind = kind_of(ether_type_of(packet_.family()));
  unsigned flow = flow_;
  uint32_t sequence = sequence_;
  for (rte_mbuf* packet : packets) {
    packet->port = interface;
    packet->packet_type = kind;
    stamper.stamp(fill(packet, stamper), now.time_since_epoch() / 1ns, sequence, flow);
    if (++flow == end_flow_) {
      flow = first_flow_;
      ++sequence;
    }
  }
  flow_ = flow;
  sequence_ = sequence;
  generated_.add(packets.size());
}

unsigned Sender::generate(rte_mbuf** packets, rte_mempool* pool, InterfaceId interface,
                          Instant start) noexcept {
  const Instant now = Clock::now();
  const unsigned due = pacer_.take(now - start);
  if (due == 0) return 0;
  const uint32_t length = packet_.bytes().size();
  if (length + RTE_PKTMBUF_HEADROOM <= rte_pktmbuf_data_room_size(pool) &&
      rte_mempool_get_bulk(pool, reinterpret_cast<void**>(packets), due) == 0) {
    // As a driver does, it sets only what a free mbuf does not have right already.
    stamp_all({packets, due}, interface, now, [length](rte_mbuf* packet, const Stamper& stamper) {
      packet->data_off = RTE_PKTMBUF_HEADROOM;
      packet->ol_flags = 0;
      packet->pkt_len = packet->data_len = length;
      uint8_t* data = data_of(packet);
      stamper.copy_to(data);
      return data;
    });
    return due;
  }
  // Chains, or the pool's last buffers.
  unsigned count = 0;
  for (; count < due; ++count) {
    packets[count] = make_packet(packet_.bytes(), pool);
    if (packets[count] == nullptr) break;
  }
  stamp_all({packets, count}, interface, now,
            [](rte_mbuf* packet, const Stamper&) { return data_of(packet); });
  return count;
}

inline bool Receiver::record_order(uint16_t flow, uint32_t sequence) noexcept {
  using Arrival = FlowWindow::Arrival;
  const Arrival order = flows[flow].record(sequence);
  if (order == Arrival::in_order) [[likely]]
    return true;
  ++(order == Arrival::duplicate ? duplicates : reordered);
  return order == Arrival::reordered;
}

void Receiver::count_received(unsigned count, int64_t sent_at, Instant now) noexcept {
  if (count == 0) return;
  if (received.value() == 0) first_arrival = now;
  last_arrival = now;
  received.add(count);
  latency.add(std::max<int64_t>(now.time_since_epoch() / 1ns - sent_at, 0), count);
}

uint32_t Receiver::take_intact(Burst arrivals, Instant now) noexcept {
  uint32_t taken = 0;
  // Packets that left in one burst have one latency, and are counted together.
  int64_t sent_at = 0;
  unsigned count = 0;
  for (size_t i = 0; i < arrivals.size(); ++i) {
    const rte_mbuf* arrival = arrivals[i];
    const uint8_t* data = data_of(arrival);
    if (arrival->port != interface || !pattern.matches(data, arrival->data_len)) continue;
    const auto stamp = load<Stamp>(pattern.stamp_of(data));
    if (stamp.flow >= flows.size()) continue;
    taken |= 1U << i;
    if (!record_order(stamp.flow, stamp.sequence)) continue;
    if (stamp.nanoseconds != sent_at) {
      count_received(std::exchange(count, 0), std::exchange(sent_at, stamp.nanoseconds), now);
    }
    ++count;
  }
  count_received(count, sent_at, now);
  in_this_turn += std::popcount(taken);
  return taken;
}

bool Receiver::take(const rte_mbuf* arrival, Instant now) noexcept {
  ++in_this_turn;
  const std::optional<Stamp> stamp = packet.read_stamp(first_segment(arrival));
  if (!stamp) return false;
  if (stamp->flow >= flows.size() || !is_intact(arrival, packet)) {
    ++corrupt;
  } else if (record_order(stamp->flow, stamp->sequence)) {
    count_received(1, stamp->nanoseconds, now);
  }
  return true;
}

void Receiver::end_turn() noexcept {
  // ARP and ND may have had a place or two in the burst.
  backlog = in_this_turn + 2 >= burst_size ? backlog + in_this_turn : 0;
  longest_backlog = std::max(longest_backlog, backlog);
  in_this_turn = 0;
}

uint32_t Sink::process(unsigned /*worker*/, Burst packets) noexcept {
  const Instant now = Clock::now();
  uint32_t taken = 0;
  for (Receiver* receiver : receivers_) taken |= receiver->take_intact(packets, now);
  return taken;
}

unsigned Probe::receive(rte_mbuf** packets) noexcept {
  if (receiver_ != nullptr) receiver_->end_turn();
  if (sender_ == nullptr) return 0;
  const unsigned count = sender_->generate(packets, pool_, interface_, start_);
  if (count <= 1) return count;
  const NeighbourTable& neighbours = *way_.neighbours;
  const NextHop hop = neighbours[neighbours.reader().find(interface_, way_.next_hop)].hop.load(
      std::memory_order_acquire);
  if (packets[0]->pkt_len > hop.mtu()) return count;  // an unresolved hop has an MTU of 0
  // The last goes through the forwarder, which keeps the neighbour in use and the worker awake.
  for (rte_mbuf* packet : Burst(packets, count - 1)) {
    way_.egress->push(link_exit(interface_), packet, hop);
  }
  packets[0] = packets[count - 1];
  return 1;
}

unsigned Probe::send(InterfaceId /*interface*/, Burst packets, const NextHop* /*hops*/) noexcept {
  const Instant now = Clock::now();
  for (const rte_mbuf* packet : packets) {
    if (receiver_ != nullptr && receiver_->take(packet, now)) continue;
    if (const auto mtu = reported_mtu(first_segment(packet))) reported_mtu_.store(*mtu);
  }
  free_packets(packets);
  return packets.size();
}

unsigned Reflector::receive(rte_mbuf** packets) noexcept {
  const unsigned count = std::min(count_, burst_size);
  std::copy_n(waiting_.begin(), count, packets);
  std::shift_left(waiting_.begin(), waiting_.begin() + count_, count);
  count_ -= count;
  return count;
}

unsigned Reflector::send(InterfaceId /*interface*/, Burst packets,
                         const NextHop* /*hops*/) noexcept {
  unsigned taken = 0;
  for (rte_mbuf* packet : packets) {
    if (count_ == waiting_.size()) {
      drops_.drop(packet, Drop::send_queue_full);
      continue;
    }
    const bool is_for_us = (packet->packet_type & kind_link_multicast) == 0 &&
                           destination_of(first_segment(packet)).is_unicast();
    const bool is_test = is_for_us && reflect(first_segment(packet));
    if (!is_test && !(is_for_us && answer_ping(packet))) {
      drops_.drop(packet, Drop::no_host_interface);
      continue;
    }
    if (is_test) reflected_.add();
    waiting_[count_++] = packet;
    ++taken;
  }
  return taken;
}

}  // namespace ipoib::bench
