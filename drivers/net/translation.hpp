#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "protocol/wire/ip.hpp"
#include "protocol/wire/link_address.hpp"
#include "protocol/wire/nd.hpp"

// ARP and neighbour discovery, from one link's addresses to the other's.
namespace ipoib::net {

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
