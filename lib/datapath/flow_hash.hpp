#pragma once

#include <rte_hash_crc.h>

#include "datapath/ip_versions.hpp"

namespace ipoib {

// Addresses, and ports where every packet of the flow has them in the same place. The last step
// is not linear, or two routers in a row would split flows alike whatever their seeds.
template <typename Version>
uint32_t flow_hash(const uint8_t* header, size_t length, uint64_t seed) noexcept {
  uint32_t hash = 0;
  for (size_t at = 0; at < 2 * Version::address_size; at += sizeof(uint64_t)) {
    hash = rte_hash_crc_8byte(load<uint64_t>(header + Version::source_offset + at), hash);
  }
  const uint8_t protocol = header[Version::protocol_offset];
  const size_t ports = Version::payload_offset(header);
  if (!Version::is_fragment(header) && ports + sizeof(uint32_t) <= length &&
      (protocol == ip_protocol::tcp || protocol == ip_protocol::udp ||
       protocol == ip_protocol::sctp)) {
    hash = rte_hash_crc_4byte(load<uint32_t>(header + ports), hash);
  }
  return uint32_t((hash ^ seed) * 0x9e3779b97f4a7c15 >> 56);
}

inline uint32_t flow_hash(Bytes packet, uint64_t seed) noexcept {
  return packet[0] >> 4 == 4 ? flow_hash<Ipv4>(packet.data(), packet.size(), seed)
                             : flow_hash<Ipv6>(packet.data(), packet.size(), seed);
}

}  // namespace ipoib
