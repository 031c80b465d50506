#pragma once

#include <optional>

#include "infiniband/queue.hpp"
#include "protocol/wire/link_address.hpp"

// The MACs that stand for InfiniBand addresses. All are locally administered.
namespace ipoib::net {

// Where a datagram came from. On its way to the control thread, its mbuf has this in place of a
// VLAN tag and a hash.
struct Origin {
  Lid lid{};
  Qpn qpn{};
};
inline Origin origin_of(const rte_mbuf* packet) noexcept {
  return {Lid{packet->vlan_tci}, Qpn{packet->hash.rss}};
}
inline void set_origin(rte_mbuf* packet, Origin origin) noexcept {
  packet->vlan_tci = uint16_t(origin.lid);
  packet->hash.rss = uint32_t(origin.qpn);
}

inline constexpr uint8_t peer_mac_prefix = 0x02;
inline constexpr uint8_t stranger_mac_prefix = 0x06;

// In memory order, the first six bytes of the word.
inline uint64_t word_of(const MacAddress& mac) noexcept {
  return NextHop::ethernet(mac, 0).mac_word();
}
inline MacAddress mac_in(uint64_t word) noexcept { return load<MacAddress>(&word); }

// The GUID's last three bytes, after a digest of the other five. Each `attempt` gives another MAC.
constexpr MacAddress mac_of(Guid guid, uint16_t attempt = 0) noexcept {
  const auto id = uint64_t(guid);
  const auto digest = uint16_t(id >> 24 ^ id >> 40 ^ id >> 56 ^ uint64_t{attempt} * 0x9e37);
  return {{peer_mac_prefix, uint8_t(digest >> 8), uint8_t(digest), uint8_t(id >> 16),
           uint8_t(id >> 8), uint8_t(id)}};
}

// For a sender whose GUID is not known yet. It holds all that an answer needs.
inline MacAddress stranger_mac(Origin origin) noexcept {
  MacAddress mac{{stranger_mac_prefix}};
  store(&mac.bytes[1], Be16(uint16_t(origin.lid)));
  store(&mac.bytes[3], Be24(uint32_t(origin.qpn)));
  return mac;
}
inline std::optional<Origin> stranger_at(const MacAddress& mac) noexcept {
  if (mac.bytes[0] != stranger_mac_prefix) return std::nullopt;
  return Origin{Lid{uint16_t{load<Be16>(&mac.bytes[1])}}, Qpn{uint32_t{load<Be24>(&mac.bytes[3])}}};
}

// The engine finds next hops by IP address, so a MAC goes by this one: fe80::MAC.
inline constexpr uint64_t hop_key_start = 0x80fe;
constexpr uint64_t hop_key_end(uint64_t mac_word) noexcept { return mac_word << 16; }
inline IpAddress hop_key(const MacAddress& mac) noexcept {
  return load<IpAddress>(std::array{hop_key_start, hop_key_end(word_of(mac))}.data());
}
inline MacAddress mac_of_hop_key(const IpAddress& key) noexcept {
  return load<MacAddress>(&key.bytes[10]);
}

}  // namespace ipoib::net
