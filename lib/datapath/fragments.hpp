#pragma once

#include <rte_mbuf.h>

#include <span>

namespace ipoib {

// Whether a valid IPv4 packet is a fragment that ends past the longest datagram. The offsets of its
// pieces could wrap round, and make a first fragment that no rule has seen.
bool overruns_datagram(const rte_mbuf* packet) noexcept;

// How many a valid IPv4 packet makes.
size_t count_fragments(const rte_mbuf* packet, uint16_t mtu) noexcept;

// Fills `fragments`, which has that many places. The packet itself becomes the
// first. False, with nothing changed, if buffers are short.
//
// rte_ip_frag either copies all of it or lends its data, which a port that frees fast cannot take.
bool cut_into_fragments(rte_mbuf* packet, uint16_t mtu, rte_mempool* pool,
                        std::span<rte_mbuf*> fragments) noexcept;

}  // namespace ipoib
