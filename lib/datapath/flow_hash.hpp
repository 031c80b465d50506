#pragma once

#include <rte_hash_crc.h>

#include "wire/ip.hpp"

namespace ipoib {

// Addresses, and ports where every packet of the flow has them in the same place. The last step
// is not linear, or two routers in a row would split flows alike whatever their seeds.
inline uint32_t flow_hash(Bytes packet, uint64_t seed) noexcept {
  const bool ipv4 = packet[0] >> 4 == 4;
  const size_t addresses = ipv4 ? offsetof(Ipv4Header, source) : offsetof(Ipv6Header, source);
  uint32_t hash = 0;
  for (size_t at = addresses; at < addresses + (ipv4 ? 8 : 32); at += sizeof(uint64_t)) {
    hash = rte_hash_crc_8byte(load<uint64_t>(&packet[at]), hash);
  }

  const uint8_t protocol =
      packet[ipv4 ? offsetof(Ipv4Header, protocol) : offsetof(Ipv6Header, next_header)];
  const bool is_fragment = ipv4 && (load<Be16>(&packet[offsetof(Ipv4Header, fragment)]) &
                                    (Ipv4Header::more_fragments | Ipv4Header::offset_mask)) != 0;
  const size_t ports = ipv4 ? size_t{4} * (packet[0] & 0xf) : sizeof(Ipv6Header);
  if (!is_fragment && (protocol == ip_protocol::tcp || protocol == ip_protocol::udp ||
                       protocol == ip_protocol::sctp)) {
    hash = rte_hash_crc_4byte(read_at<uint32_t>(packet, ports).value_or(0), hash);
  }
  return uint32_t((hash ^ seed) * 0x9e3779b97f4a7c15 >> 56);
}

}  // namespace ipoib
