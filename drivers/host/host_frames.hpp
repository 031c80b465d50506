#pragma once

#include "device/queue.hpp"

// A TAP carries Ethernet frames, and the engine IP packets. These strip and add the header.
namespace ipoib {

// The source of every frame that the host receives.
inline constexpr MacAddress engine_mac{{0x02, 0, 0, 0, 0, 0x01}};

// Drops all but IP, moves the survivors to the front and returns how many there are.
unsigned strip_host_frames(Burst frames, InterfaceId interface, Drops& drops) noexcept;

// The Ethernet header of a packet on its way to the host interface whose MAC is `own`.
void write_host_header(uint8_t* header, Bytes packet, uint32_t kind,
                       const MacAddress& own) noexcept;

}  // namespace ipoib
