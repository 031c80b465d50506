#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "protocol/wire/ip.hpp"
#include "protocol/wire/link_address.hpp"

// ARP and neighbour discovery, from one link's addresses to the other's.
namespace ipoib::net {

// RFC 4861 section 4.
enum class Discovery : uint8_t {
  router_solicitation = 133,
  router_advertisement,
  neighbour_solicitation,
  neighbour_advertisement,
  redirect,
};

inline std::optional<Discovery> discovery_type(Bytes ipv6_packet) noexcept {
  if (ipv6_packet.size() <= sizeof(Ipv6Header) ||
      ipv6_packet[offsetof(Ipv6Header, next_header)] != ip_protocol::icmpv6) {
    return std::nullopt;
  }
  const Discovery type{ipv6_packet[sizeof(Ipv6Header)]};
  if (type < Discovery::router_solicitation || type > Discovery::redirect) return std::nullopt;
  return type;
}

inline bool carries_link_addresses(EtherType type, Bytes packet) noexcept {
  return type == EtherType::arp || (type == EtherType::ipv6 && discovery_type(packet));
}

// A link address in a message, and the IP address that it is given for.
struct Mention {
  LinkAddress link;
  IpAddress address;
  bool is_sender = false;
};

// Where it gives nothing, the address is left out.
using Translator = std::function<std::optional<LinkAddress>(const Mention&)>;

// The bytes start after the link header. Nothing if the message is malformed, or if it is ARP and
// its sender has no translation.
std::optional<std::vector<uint8_t>> translate(EtherType type, Bytes packet, LinkType from,
                                              const Translator& translator);

}  // namespace ipoib::net
