#pragma once

#include "port/queue.hpp"

// The Ethernet headers that a host interface wants and the engine does not.
namespace ipoib {

// The source of every frame that the host receives.
inline constexpr MacAddress engine_mac{{0x02, 0, 0, 0, 0, 0x01}};

// Drops all but IP, moves the survivors to the front and returns how many there are.
unsigned strip_host_frames(Burst frames, InterfaceId interface, Drops& drops) noexcept;

// The kernel must know a link broadcast for one, or it would answer with errors.
MacAddress host_destination(const rte_mbuf* packet, const MacAddress& own) noexcept;

}  // namespace ipoib
