#pragma once

#include <cstdint>
#include <optional>

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/ip_address.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

// What all neighbour discovery messages share.
namespace nd_format {
inline constexpr uint8_t never_forwarded = 255;  // as a hop limit
inline constexpr uint8_t router_flag = 0x80;
inline constexpr size_t option_unit = 8;

// The address fills the end of its option.
constexpr size_t link_option_size(LinkType link) { return link == LinkType::ethernet ? 8 : 24; }
}  // namespace nd_format

// A neighbour solicitation or advertisement with its IPv6 header: RFC 4861 sections 4.3 and 4.4,
// and RFC 4391 section 9.3 for InfiniBand.
struct NdPacket {
  enum class Type : uint8_t { solicitation = 135, advertisement = 136 };
  static constexpr size_t largest_size = 88;

  Type type = Type::solicitation;
  IpAddress source;
  IpAddress destination;
  IpAddress target;
  // The source's in a solicitation, the target's in an advertisement.
  std::optional<LinkAddress> link_address;
  // Advertisements only.
  bool router = false;
  bool solicited = false;
  bool overrides = false;

  // Makes every check of RFC 4861 sections 7.1.1 and 7.1.2. Ignores padding after the packet.
  static std::optional<NdPacket> parse(Bytes ipv6_packet, LinkType link) noexcept;
  // Returns the size, or 0 if it does not fit.
  size_t write(MutableBytes out) const noexcept;

  bool operator==(const NdPacket&) const = default;
};

inline constexpr IpAddress all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

// RFC 4291 section 2.7.1.
constexpr IpAddress solicited_node(const IpAddress& address) noexcept {
  const auto& ip = address.bytes;
  return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, ip[13], ip[14], ip[15]}};
}

inline bool is_neighbour_message(Bytes ipv6_packet) noexcept {
  if (ipv6_packet.size() <= sizeof(Ipv6Header) ||
      ipv6_packet[offsetof(Ipv6Header, next_header)] != ip_protocol::icmpv6) {
    return false;
  }
  const NdPacket::Type type{ipv6_packet[sizeof(Ipv6Header)]};
  return type == NdPacket::Type::solicitation || type == NdPacket::Type::advertisement;
}

}  // namespace ipoib
