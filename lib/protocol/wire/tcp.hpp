#pragma once

#include <cstdint>

#include "protocol/wire/bytes.hpp"

namespace ipoib {

// A quick test of an IP packet, for what clamp_mss() might change.
bool is_syn(Bytes ip_packet) noexcept;

// Lowers the maximum segment size that a SYN offers to what fits `mtu`, and returns whether it did.
// The TCP checksum must be complete, not left to an offload. The bytes may be only the start of
// the packet.
bool clamp_mss(MutableBytes ip_packet, uint16_t mtu) noexcept;

}  // namespace ipoib
