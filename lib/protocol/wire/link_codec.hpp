#pragma once

#include "protocol/wire/link_address.hpp"

// A link address as ARP and neighbour discovery carry it.
namespace ipoib {

constexpr size_t link_address_size(LinkType link) noexcept {
  return link == LinkType::ethernet ? 6 : 20;
}

inline LinkType link_type_of(const LinkAddress& address) noexcept {
  return std::holds_alternative<MacAddress>(address) ? LinkType::ethernet : LinkType::infiniband;
}

inline LinkAddress load_link_address(const uint8_t* from, LinkType link) noexcept {
  if (link == LinkType::ethernet) return load<MacAddress>(from);
  return IpoibAddress{from[0], Qpn{uint32_t{load<Be24>(from + 1)}}, load<Gid>(from + 4)};
}

inline void store_link_address(uint8_t* to, const LinkAddress& address) noexcept {
  if (const auto* mac = std::get_if<MacAddress>(&address)) store(to, *mac);
  if (const auto* ipoib = std::get_if<IpoibAddress>(&address)) {
    to[0] = ipoib->flags;
    store(to + 1, Be24(uint32_t(ipoib->qpn)));
    store(to + 4, ipoib->gid);
  }
}

// Whether it is a valid unicast address. QPs 0 and 1 are for management.
inline bool is_unicast(const LinkAddress& address) noexcept {
  if (const auto* ipoib = std::get_if<IpoibAddress>(&address)) {
    return ipoib->qpn > management_qpn && ipoib->qpn != multicast_qpn &&
           !ipoib->gid.is_multicast() && ipoib->gid != Gid{};
  }
  const auto* mac = std::get_if<MacAddress>(&address);
  return mac != nullptr && !mac->is_multicast() && *mac != MacAddress{};
}

}  // namespace ipoib
