#include "bench/traffic/probe.hpp"

#include "port/buffers.hpp"
#include "wire/icmp.hpp"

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

unsigned Sender::generate(rte_mbuf** packets, rte_mempool* pool, InterfaceId interface,
                          Instant start) noexcept {
  const Instant now = Clock::now();
  const unsigned due = pacer_.take(now - start);
  unsigned count = 0;
  for (; count < due; ++count) {
    rte_mbuf* packet = make_packet(packet_.bytes(), pool);
    if (packet == nullptr) break;
    packet_.stamp(data_of(packet),
                  {now.time_since_epoch() / 1ns, sequence_, uint16_t(flow_), packet_.trial()});
    packet->port = interface;
    packet->packet_type = kind_of(ether_type_of(packet_.family()));
    packets[count] = packet;
    if (++flow_ == end_flow_) {
      flow_ = first_flow_;
      ++sequence_;
    }
  }
  generated_.add(count);
  return count;
}

bool Receiver::take(const rte_mbuf* arrival, Instant now) noexcept {
  ++in_this_turn;
  const std::optional<Stamp> stamp = packet.read_stamp(first_segment(arrival));
  if (!stamp) return false;
  if (stamp->flow >= flows.size() || !is_intact(arrival, packet)) {
    ++corrupt;
    return true;
  }
  using Arrival = FlowWindow::Arrival;
  const Arrival order = flows[stamp->flow].record(stamp->sequence);
  if (order == Arrival::duplicate) ++duplicates;
  if (order == Arrival::reordered || order == Arrival::too_late) ++reordered;
  if (order == Arrival::duplicate || order == Arrival::too_late) return true;
  if (received.value() == 0) first_arrival = now;
  last_arrival = now;
  received.add();
  latency.add(std::max<int64_t>(now.time_since_epoch() / 1ns - stamp->nanoseconds, 0));
  return true;
}

void Receiver::end_turn() noexcept {
  // ARP and ND may have had a place or two in the burst.
  backlog = in_this_turn + 2 >= burst_size ? backlog + in_this_turn : 0;
  longest_backlog = std::max(longest_backlog, backlog);
  in_this_turn = 0;
}

unsigned Probe::receive(rte_mbuf** packets) noexcept {
  if (receiver_ != nullptr) receiver_->end_turn();
  if (sender_ == nullptr) return 0;
  return sender_->generate(packets, pool_, interface_, start_);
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
