#pragma once

#include <rte_mbuf.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/counter.hpp"
#include "device/interface_id.hpp"

namespace ipoib {

// Every packet that the engine discards has exactly one of these. drop.cpp explains each.
enum class Drop : uint8_t {
  // Receiving
  no_buffer,
  receive_ring_full,
  receive_error,
  truncated_frame,
  unknown_ether_type,
  unknown_vlan,
  other_host,
  interface_down,
  bad_host_offload,
  // Forwarding
  bad_ip_header,
  bad_ip_checksum,
  truncated_packet,
  martian_source,
  martian_destination,
  beyond_scope,
  link_broadcast,
  source_route,
  ttl_expired,
  no_route,
  blackhole_route,
  unreachable_route,
  partition_isolation,
  too_big,
  no_host_interface,
  not_forwarding,
  linux_not_forwarding,
  rp_filter,
  // Policy
  rule,
  rate_limit,
  hidden_headers,
  neighbour_flood,
  host_flood,
  detour_flood,
  lease_hold_full,
  stage,
  // Resolving
  bad_neighbour_message,
  control_queue_full,
  hold_queue_full,
  neighbour_table_full,
  neighbour_unreachable,
  no_path,
  no_group,
  // Relaying DHCP and routing multicast
  bad_dhcp_message,
  dhcp_loop,
  dhcp_no_address,
  dhcp_stray_reply,
  dhcp_rate_limit,
  bad_membership_message,
  membership_table_full,
  no_listener,
  not_querier,
  reverse_path,
  // Sending
  link_down,
  send_queue_full,
  handoff_full,
  frame_too_long,
  too_many_segments,
  send_failed,
  shutdown,
};

inline constexpr size_t drop_reason_count = size_t(Drop::shutdown) + 1;

std::string_view name_of(Drop reason);
std::string_view meaning_of(Drop reason);

// One thread's drop counters, in all and by interface. A drop is charged to the interface that the
// packet came in on or, if the gateway made it, that it was for.
class Drops {
 public:
  // Charged to the mbuf's `port`, if it has one. So it is not for a plain packet of a burst, whose
  // mbuf is stale, nor for a frame whose `port` is still DPDK's.
  void drop(rte_mbuf* packet, Drop reason) noexcept { drop(packet, reason, interface_of(packet)); }
  void drop(rte_mbuf* packet, Drop reason, std::optional<InterfaceId> interface) noexcept {
    count_on(interface, reason);
    rte_pktmbuf_free(packet);
  }
  // Charged to no interface.
  void drop(std::span<rte_mbuf*> frames, Drop reason) noexcept {
    count(reason, frames.size());
    rte_pktmbuf_free_bulk(frames.data(), frames.size());
  }
  // These two are for packets that have no buffer to free.
  void count(Drop reason, uint64_t packets = 1) noexcept { counts_[size_t(reason)].add(packets); }
  void count_on(std::optional<InterfaceId> interface, Drop reason, uint64_t packets = 1) noexcept {
    count(reason, packets);
    if (interface) by_interface_[*interface][size_t(reason)].add(packets);
  }

  uint64_t operator[](Drop reason) const noexcept { return counts_[size_t(reason)].value(); }
  // Of every interface that has had this ID.
  uint64_t on(InterfaceId interface, Drop reason) const noexcept {
    return by_interface_[interface][size_t(reason)].value();
  }

  static std::optional<InterfaceId> interface_of(const rte_mbuf* packet) noexcept {
    if (packet->port >= max_interfaces) return std::nullopt;
    return InterfaceId(packet->port);
  }

 private:
  using Counters = std::array<Counter, drop_reason_count>;

  Counters counts_;
  // On the heap, so that it does not come between its owner's hot fields.
  std::vector<Counters> by_interface_ = std::vector<Counters>(max_interfaces);
};

}  // namespace ipoib
