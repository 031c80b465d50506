#pragma once

#include "device/burst.hpp"

// Which packets of a burst the fast path may forward. A check may turn away a good packet, which
// then takes the slow path; it never passes one that the slow path would treat differently.
namespace ipoib {

struct OrdinaryPackets {
  PacketMask ipv4 = 0;
  PacketMask ipv6 = 0;
  PacketMask syns = 0;  // of those: what may be a TCP SYN

  PacketMask all() const noexcept { return ipv4 | ipv6; }
  bool operator==(const OrdinaryPackets&) const = default;
};

// The widest that this CPU has and EAL's --force-max-simd-bitwidth allows: 64, 128 or 256 bits.
unsigned widest_header_check() noexcept;

// Also cuts Ethernet's padding off those that it passes.
OrdinaryPackets check_headers(PacketBurst& burst, unsigned vector_bits) noexcept;

}  // namespace ipoib
