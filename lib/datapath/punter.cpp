#include "datapath/punter.hpp"

#include <algorithm>
#include <cstring>

namespace ipoib {

namespace {

template <typename Ring>
std::optional<Drop> copy_to(Ring& ring, const rte_mbuf* packet, Drop too_long) noexcept {
  auto* copy = ring.back();
  if (copy == nullptr) return Drop::control_queue_full;
  if (packet->pkt_len > copy->bytes.size()) return too_long;
  copy->interface = packet->port;
  copy->length = 0;
  for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
    std::memcpy(copy->bytes.data() + copy->length, data_of(part), part->data_len);
    copy->length += part->data_len;
  }
  ring.push();
  return std::nullopt;
}

}  // namespace

std::optional<Drop> Punter::neighbour_message(const rte_mbuf* packet, LinkType link) noexcept {
  auto& messages = rings_.neighbour_messages;
  const bool is_crowded = messages.size() >= messages.capacity() / 4 * 3;
  if (!policer_.admits_neighbour_message(packet, link, is_crowded)) return Drop::neighbour_flood;
  NeighbourMessage* message = messages.back();
  if (message == nullptr) return Drop::control_queue_full;
  // What is cut off is padding, or else the control core finds the message malformed.
  message->length = std::min<size_t>(packet->data_len, message->bytes.size());
  std::memcpy(message->bytes.data(), data_of(packet), message->length);
  message->interface = packet->port;
  message->is_arp = is_arp(packet);
  messages.push();
  punted_ = true;
  return std::nullopt;
}

std::optional<Drop> Punter::membership_message(const rte_mbuf* packet) noexcept {
  if (!policer_.admits_report(packet)) return Drop::neighbour_flood;
  punted_ = true;
  return copy_to(rings_.membership_messages, packet, Drop::bad_membership_message);
}

std::optional<Drop> Punter::dhcp_message(const rte_mbuf* packet) noexcept {
  punted_ = true;
  return copy_to(rings_.dhcp_messages, packet, Drop::bad_dhcp_message);
}

std::optional<Drop> Punter::unresolved(const WaitingPacket& waiting) noexcept {
  punted_ = true;
  if (rings_.waiting_packets.try_push(waiting)) return std::nullopt;
  return Drop::control_queue_full;
}

}  // namespace ipoib
