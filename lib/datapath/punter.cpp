#include "datapath/punter.hpp"

#include <algorithm>
#include <cstring>

namespace ipoib {

auto* Punter::claim(auto& ring, auto& quota, InterfaceId interface) noexcept {
  auto* slot = !policer_.is_enabled() || quota.allows(interface) ? ring.back() : nullptr;
  if (slot != nullptr) quota.charge(interface);
  return slot;
}

std::optional<Drop> Punter::copy_to(auto& ring, auto& quota, const rte_mbuf* packet,
                                    Drop too_long) noexcept {
  if (packet->pkt_len > sizeof ring.back()->bytes) return too_long;
  auto* copy = claim(ring, quota, packet->port);
  if (copy == nullptr) return Drop::control_queue_full;
  copy->interface = packet->port;
  copy->length = 0;
  for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
    std::memcpy(copy->bytes.data() + copy->length, data_of(part), part->data_len);
    copy->length += part->data_len;
  }
  ring.push();
  return std::nullopt;
}

std::optional<Drop> Punter::neighbour_message(const rte_mbuf* packet, LinkType link) noexcept {
  auto& messages = rings_.neighbour_messages;
  const bool is_crowded = !neighbour_quota_.allows(packet->port, messages.capacity() / 4 * 3);
  if (!policer_.admits_neighbour_message(packet, link, is_crowded)) return Drop::neighbour_flood;
  NeighbourMessage* message = claim(messages, neighbour_quota_, packet->port);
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
  return copy_to(rings_.membership_messages, membership_quota_, packet,
                 Drop::bad_membership_message);
}

std::optional<Drop> Punter::dhcp_message(const rte_mbuf* packet) noexcept {
  punted_ = true;
  return copy_to(rings_.dhcp_messages, dhcp_quota_, packet, Drop::bad_dhcp_message);
}

std::optional<Drop> Punter::unresolved(const WaitingPacket& waiting) noexcept {
  punted_ = true;
  WaitingPacket* slot = claim(rings_.waiting_packets, waiting_quota_, waiting.packet->port);
  if (slot == nullptr) return Drop::control_queue_full;
  *slot = waiting;
  rings_.waiting_packets.push();
  return std::nullopt;
}

}  // namespace ipoib
