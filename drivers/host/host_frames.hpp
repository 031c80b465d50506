#pragma once

#include "device/queue.hpp"

// A TAP carries Ethernet frames, and the engine IP packets. These strip and add the header.
namespace ipoib {

// The source of the frames for the host that have no other.
inline constexpr MacAddress engine_mac{{0x02, 0, 0, 0, 0, 0x01}};

// Drops all but IP, moves the survivors to the front and returns how many there are.
unsigned strip_host_frames(Burst frames, InterfaceId interface, Drops& drops) noexcept;

// The Ethernet header of a packet on its way to the host interface whose MAC is `own`.
void write_host_header(uint8_t* header, const rte_mbuf* packet, const MacAddress& own) noexcept;

}  // namespace ipoib
