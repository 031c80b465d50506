#pragma once

#include <array>
#include <optional>

#include "datapath/detour.hpp"
#include "datapath/egress.hpp"
#include "datapath/frame_view.hpp"
#include "datapath/policer.hpp"
#include "datapath/route_finder.hpp"
#include "device/frames.hpp"
#include "protocol/wire/vlan.hpp"

namespace ipoib {

// Passes whole frames between an Ethernet link and its host interface, before the forwarder sees a
// burst. IP in such a frame meets the file's rules as if it had come to the interface's own MAC.
class FramePath : Pinned {
 public:
  FramePath(const Tables& tables, const InterfaceViews& views, Features& features, Detour& detour,
            Policer& policer, Egress& egress, Drops& drops)
      : tables_(tables),
        views_(views),
        features_(features),
        detour_(detour),
        policer_(policer),
        egress_(egress),
        drops_(drops) {}

  void set_view(InterfaceId interface, const FrameView& view) noexcept {
    frame_views_[interface] = view;
  }

  // These two leave only IP and ARP packets in the burst, and return whether there are any. They
  // count what they take in `received`, by Exit.
  bool from_link(PacketBurst& burst, Traffic* received) noexcept {
    if (frames_of(burst) != 0 || tables_.dhcp_clients.are_waiting(now())) [[unlikely]]
      take_from_link(burst, received);
    return burst.count != 0;
  }
  bool from_host(PacketBurst& burst, Traffic* received) noexcept {
    if (frames_of(burst) != 0) [[unlikely]]
      take_from_host(burst, received);
    return burst.count != 0;
  }

 private:
  Instant now() const noexcept { return tables_.now.load(std::memory_order_relaxed); }
  void take_from_link(PacketBurst& burst, Traffic* received) noexcept;
  void take_from_host(PacketBurst& burst, Traffic* received) noexcept;
  bool receive(rte_mbuf* frame) noexcept;
  bool is_engine_transit(const rte_mbuf* frame, uint32_t kind) const noexcept;
  bool stays_on_link(const rte_mbuf* frame, const FramePayload& payload) const noexcept;
  void copy_to_host(const rte_mbuf* frame, EtherType type) noexcept;
  void deliver(rte_mbuf* frame, const FramePayload& payload) noexcept;
  std::optional<Drop> admit_ip(rte_mbuf* frame, const FramePayload& payload) noexcept;
  std::optional<Drop> judge(rte_mbuf* packet, std::optional<Exit>& judged) noexcept;
  bool deliver_dhcp_answer(rte_mbuf* packet) noexcept;
  void transmit(rte_mbuf* frame) noexcept;
  FibEntry route(const rte_mbuf* packet, Bytes bytes) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
  Features& features_;
  Detour& detour_;
  Policer& policer_;
  Egress& egress_;
  Drops& drops_;
  RouteFinder routes_{tables_, views_};
  std::array<FrameView, max_interfaces> frame_views_;
};

}  // namespace ipoib
