#pragma once

#include <rte_mbuf.h>

#include <cstdint>
#include <span>

#include "base/handle.hpp"
#include "port/drop.hpp"
#include "port/next_hop.hpp"

// Between ports, a packet is an mbuf, perhaps chained, whose data starts at the network header.
// It has at least 32 bytes of headroom, and its first segment holds all of its first 128 bytes.
// `port` is the interface that it came in on, and `packet_type` is a PacketKind.
namespace ipoib {

using InterfaceId = uint8_t;
inline constexpr size_t max_interfaces = 256;

inline constexpr unsigned burst_size = 32;
using Burst = std::span<rte_mbuf*>;

// Ports drop every other EtherType.
enum PacketKind : uint32_t {
  kind_ipv4 = 1,
  kind_ipv6 = 2,
  kind_arp = 3,
  kind_protocol_mask = 3,
  kind_link_multicast = 4,  // flag: it came in a multicast or broadcast frame
  kind_from_host = 8,       // flag, set by the forwarder: the gateway's own kernel sent it
  kind_originated = 16,     // flag, likewise: it starts here, so its TTL stays
  kind_vital = 32,          // flag, likewise: for the host, and a full queue should keep it
  kind_unjudged = 64,       // flag, likewise: the rules wait until its exit is known
};

constexpr EtherType ether_type_of(uint32_t kind) noexcept {
  const uint32_t protocol = kind & kind_protocol_mask;
  if (protocol == kind_ipv4) return EtherType::ipv4;
  return protocol == kind_ipv6 ? EtherType::ipv6 : EtherType::arp;
}

// 0 for any other EtherType.
constexpr uint32_t kind_of(EtherType type) noexcept {
  if (type == EtherType::ipv4) return kind_ipv4;
  if (type == EtherType::ipv6) return kind_ipv6;
  return type == EtherType::arp ? uint32_t{kind_arp} : 0;
}

// What a worker lends to its queues.
struct QueueContext {
  rte_mempool* pool = nullptr;  // on the worker's NUMA node
  Drops* drops = nullptr;
};

// One worker's share of a port. It never locks, logs, allocates from the heap or blocks.
class Queue : Pinned {
 public:
  virtual ~Queue() = default;

  // Fills `packets` with up to burst_size of them, and returns how many. A worker calls it on every
  // turn, so housekeeping goes here too. Ethernet padding may remain.
  virtual unsigned receive(rte_mbuf** packets) noexcept = 0;

  // Takes up to burst_size packets, each bound for the hop of the same index, and sends or drops
  // every one. Returns how many it sent. Host queues ignore `hops`.
  virtual unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept = 0;
};

}  // namespace ipoib
