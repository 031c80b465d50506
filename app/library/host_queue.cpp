#include "library/host_queue.hpp"

#include <algorithm>
#include <bit>

#include "device/buffers.hpp"
#include "protocol/wire/icmp.hpp"
#include "protocol/wire/ip.hpp"

static_assert(dpdk_ipoib::largest_burst == ipoib::burst_size);
static_assert(std::has_single_bit(dpdk_ipoib::Port::capacity), "its counters wrap");

bool dpdk_ipoib::came_to_group(const rte_mbuf* packet) noexcept {
  return (packet->packet_type & ipoib::kind_link_multicast) != 0;
}

namespace ipoib::library {

unsigned HostQueue::receive(rte_mbuf** packets) noexcept {
  host_.poll(*this);
  const unsigned count = std::min(pushed_ - popped_, burst_size);
  for (unsigned i = 0; i < count; ++i) packets[i] = waiting_[popped_++ % capacity];
  return count;
}

unsigned HostQueue::send(InterfaceId /*interface*/, Burst packets,
                         const NextHop* /*hops*/) noexcept {
  host_.receive(*this, packets);
  return packets.size();
}

void HostQueue::send(rte_mbuf* packet) noexcept {
  const std::optional<Family> family = family_of(first_segment(packet));
  if (!family) return context_.drops->drop(packet, Drop::bad_ip_header, interface_);
  if (room() == 0) return context_.drops->drop(packet, Drop::send_queue_full, interface_);
  packet->port = interface_;
  packet->packet_type = kind_of(ether_type_of(*family));
  waiting_[pushed_++ % capacity] = packet;
}

void HostQueue::decline(rte_mbuf* packet) noexcept {
  const auto is_ours = [this](const IpAddress& address) {
    return address.is_unicast() &&
           (address.is_v4() || !address.is_link_local() || address == link_local_);
  };
  const std::optional<Echo> echo = Echo::parse(first_segment(packet));
  if (!echo || echo->is_reply || dpdk_ipoib::came_to_group(packet) || !is_ours(echo->destination)) {
    return context_.drops->drop(packet, Drop::no_host_interface, interface_);
  }
  truncate(packet, echo->reply().write(first_segment(packet)));
  send(packet);
}

void HostQueue::discard(Drops& drops) noexcept {
  while (popped_ != pushed_) drops.drop(waiting_[popped_++ % capacity], Drop::shutdown);
}

}  // namespace ipoib::library
