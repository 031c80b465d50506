#pragma once

#include <optional>
#include <set>

#include "device/burst.hpp"

// Whole Ethernet frames, which pass between a link and its host interface: what is not IP, and the
// traffic of devices stacked on the host interface.
namespace ipoib {

// The PacketKind of such a frame. It starts at its Ethernet header, lacks the tag of its own
// interface, and is never plain.
inline constexpr uint32_t kind_frame = 0;

inline bool is_frame(const rte_mbuf* packet) noexcept {
  return (packet->packet_type & kind_protocol_mask) == kind_frame;
}
inline PacketMask frames_of(const PacketBurst& burst) noexcept {
  return where(burst.kinds, kind_frame, kind_protocol_mask) & burst.all();
}

// Which frames a port leaves whole. Each includes those before it.
enum class WholeFrames : uint8_t {
  none,
  other_types,  // neither IP nor ARP
  stacked,      // for other MACs, with other tags, ARP, and IPv6 multicast
  all,
};

// What one interface of an Ethernet port receives. By default, IP and ARP for the device's MAC.
struct Reception {
  std::optional<MacAddress> mac;  // in place of the device's, for sending too
  WholeFrames whole = WholeFrames::none;
  // What the device must let through besides.
  std::set<MacAddress> unicast;
  std::set<uint16_t> vlans;
  bool is_promiscuous = false;

  bool operator==(const Reception&) const = default;
};

}  // namespace ipoib
