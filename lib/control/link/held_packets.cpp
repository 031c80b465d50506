#include "control/link/held_packets.hpp"

#include <algorithm>

namespace ipoib {

void HeldPackets::hold(size_t worker, const WaitingPacket& waiting, Instant now) {
  const Key key{waiting.interface, waiting.next_hop};
  auto [found, is_new] = by_hop_.try_emplace(key);
  if (is_new) found->second = by_age_.insert(by_age_.end(), {key, now});
  if (found->second->packets.size() == most_for_one_hop) {
    return drops_.drop(waiting.packet, Drop::hold_queue_full);
  }
  found->second->packets.push_back({waiting.packet, worker});
  buffers_ += waiting.packet->nb_segs;
  while (buffers_ > most_buffers_) discard(by_age_.begin(), Drop::hold_queue_full);
}

void HeldPackets::release(InterfaceId interface, const IpAddress& next_hop, NextHop hop,
                          LinkType link) {
  const auto found = by_hop_.find({interface, next_hop});
  if (found == by_hop_.end()) return;
  const bool oversize_waits = link == LinkType::infiniband && hop.awaits_connection();
  std::vector<Held>& packets = found->second->packets;
  std::erase_if(packets, [&](const Held& held) {
    if (oversize_waits && held.packet->pkt_len > hop.mtu()) return false;
    buffers_ -= held.packet->nb_segs;
    injector_.inject(held.worker, {held.packet, hop, interface, Injection::Action::resume});
    return true;
  });
  if (packets.empty()) take(found->second);
}

void HeldPackets::fail(InterfaceId interface, const IpAddress& next_hop, Drop reason) {
  const auto found = by_hop_.find({interface, next_hop});
  if (found == by_hop_.end()) return;
  for (const Held& held : take(found->second)) {
    injector_.inject(held.worker,
                     {held.packet, {}, interface, Injection::Action::unreachable, reason});
  }
}

void HeldPackets::reroute(InterfaceId interface, const IpAddress& next_hop) {
  const auto found = by_hop_.find({interface, next_hop});
  if (found == by_hop_.end()) return;
  for (const Held& held : take(found->second)) {
    injector_.inject(held.worker, {held.packet, {}, interface, Injection::Action::reroute});
  }
}

void HeldPackets::discard(InterfaceId interface) {
  auto next = by_hop_.lower_bound({interface, IpAddress{}});
  while (next != by_hop_.end() && next->first.first == interface) {
    discard((next++)->second, Drop::shutdown);
  }
}

void HeldPackets::discard_from(const std::bitset<max_interfaces>& interfaces) {
  for (auto next = by_age_.begin(); next != by_age_.end();) {
    const auto wait = next++;
    std::erase_if(wait->packets, [&](const Held& held) {
      if (!interfaces[held.packet->port]) return false;
      buffers_ -= held.packet->nb_segs;
      drops_.drop(held.packet, Drop::shutdown);
      return true;
    });
    if (wait->packets.empty()) take(wait);
  }
}

// ARP and ND time out sooner, so a packet held this long is waiting for the SA.
void HeldPackets::advance(Instant now) {
  while (!by_age_.empty() && now - by_age_.front().since >= longest_wait) {
    const auto [interface, next_hop] = by_age_.front().key;
    fail(interface, next_hop, next_hop.is_unicast() ? Drop::no_path : Drop::no_group);
  }
}

std::vector<HeldPackets::Held> HeldPackets::take(Position wait) {
  std::vector<Held> packets = std::move(wait->packets);
  for (const Held& held : packets) buffers_ -= held.packet->nb_segs;
  by_hop_.erase(wait->key);
  by_age_.erase(wait);
  return packets;
}

void HeldPackets::discard(Position wait, Drop reason) {
  for (const Held& held : take(wait)) drops_.drop(held.packet, reason);
}

}  // namespace ipoib
