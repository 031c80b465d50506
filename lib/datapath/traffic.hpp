#pragma once

#include "base/counter.hpp"
#include "device/burst.hpp"

namespace ipoib {

// An interface's link, or its host interface.
using Exit = uint16_t;
constexpr Exit link_exit(InterfaceId interface) noexcept { return interface; }
constexpr Exit host_exit(InterfaceId interface) noexcept { return max_interfaces + interface; }
inline constexpr size_t exit_count = 2 * max_interfaces;

inline Exit exit_of(const PacketBurst& burst, size_t i) noexcept {
  return burst.for_host ? host_exit(burst.outs[i]) : link_exit(burst.outs[i]);
}

struct Traffic {
  void add(uint64_t more_packets, uint64_t more_bytes) noexcept {
    packets.add(more_packets);
    bytes.add(more_bytes);
  }

  Counter packets;
  Counter bytes;
};

// `interfaces` is the burst's `ins` or `outs`, and indexes `totals`.
inline void count_traffic(const PacketBurst& burst, PacketMask chosen,
                          const PerPacket<InterfaceId>& interfaces, Traffic* totals) noexcept {
  if (are_alike(interfaces, chosen)) {
    return totals[interfaces[0]].add(std::popcount(chosen), burst.bytes_in(chosen));
  }
  for (const size_t i : Indices{chosen}) totals[interfaces[i]].add(1, burst.lengths[i]);
}

}  // namespace ipoib
