#pragma once

#include <optional>
#include <utility>

#include "datapath/policer.hpp"
#include "datapath/punt_rings.hpp"
#include "datapath/ring_quota.hpp"

namespace ipoib {

// Puts packets on one worker's punt rings. Each call says why it could not, and frees nothing.
class Punter : Pinned {
 public:
  Punter(PuntRings& rings, Policer& policer) : rings_(rings), policer_(policer) {}

  // These three copy the packet.
  std::optional<Drop> neighbour_message(const rte_mbuf* packet, LinkType link) noexcept;
  std::optional<Drop> membership_message(const rte_mbuf* packet) noexcept;
  std::optional<Drop> dhcp_message(const rte_mbuf* packet) noexcept;
  // On success, the control core owns the mbuf.
  std::optional<Drop> unresolved(const WaitingPacket& waiting) noexcept;
  // The host has sent IGMP or MLD.
  void memberships_changed() noexcept {
    rings_.memberships_changed.store(true);
    punted_ = true;
  }

  // Whether the control core has been given anything since the last call.
  bool take_punted() noexcept { return std::exchange(punted_, false); }

 private:
  // Null if the ring, or the interface's quota of it, is full. Otherwise the caller must push.
  auto* claim(auto& ring, auto& quota, InterfaceId interface) noexcept;
  std::optional<Drop> copy_to(auto& ring, auto& quota, const rte_mbuf* packet,
                              Drop too_long) noexcept;

  PuntRings& rings_;
  Policer& policer_;
  bool punted_ = false;
  RingQuota<decltype(PuntRings::neighbour_messages)> neighbour_quota_{rings_.neighbour_messages};
  RingQuota<decltype(PuntRings::membership_messages)> membership_quota_{rings_.membership_messages};
  RingQuota<decltype(PuntRings::dhcp_messages)> dhcp_quota_{rings_.dhcp_messages};
  RingQuota<decltype(PuntRings::waiting_packets)> waiting_quota_{rings_.waiting_packets};
};

}  // namespace ipoib
