#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/ip_address.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

inline constexpr uint16_t least_ipv6_mtu = 1280;

namespace ip_protocol {
inline constexpr uint8_t hop_by_hop = 0;
inline constexpr uint8_t icmp = 1;
inline constexpr uint8_t igmp = 2;
inline constexpr uint8_t tcp = 6;
inline constexpr uint8_t udp = 17;
inline constexpr uint8_t routing = 43;
inline constexpr uint8_t fragment = 44;
inline constexpr uint8_t gre = 47;
inline constexpr uint8_t esp = 50;
inline constexpr uint8_t authentication = 51;
inline constexpr uint8_t icmpv6 = 58;
inline constexpr uint8_t none = 59;
inline constexpr uint8_t destination_options = 60;
inline constexpr uint8_t ospf = 89;
inline constexpr uint8_t vrrp = 112;
inline constexpr uint8_t sctp = 132;
}  // namespace ip_protocol

constexpr bool has_ports(uint8_t protocol) noexcept {
  return protocol == ip_protocol::tcp || protocol == ip_protocol::udp ||
         protocol == ip_protocol::sctp;
}

// Of IPv6.
constexpr bool is_extension_header(uint8_t protocol) noexcept {
  return protocol == ip_protocol::hop_by_hop || protocol == ip_protocol::routing ||
         protocol == ip_protocol::fragment || protocol == ip_protocol::authentication ||
         protocol == ip_protocol::destination_options;
}

struct EthernetHeader {
  MacAddress destination;
  MacAddress source;
  Be16 ether_type;
};
static_assert(sizeof(EthernetHeader) == 14 && alignof(EthernetHeader) == 1);

// RFC 791 section 3.1.
struct Ipv4Header {
  static constexpr uint16_t dont_fragment = 0x4000;
  static constexpr uint16_t more_fragments = 0x2000;
  static constexpr uint16_t offset_mask = 0x1fff;

  uint8_t version_and_length;
  uint8_t type_of_service;
  Be16 total_length;
  Be16 identification;
  Be16 fragment;
  uint8_t time_to_live;
  uint8_t protocol;
  Be16 checksum;
  Be32 source;
  Be32 destination;

  // With options.
  size_t size() const noexcept { return size_t{4} * (version_and_length & 0xf); }
};
static_assert(sizeof(Ipv4Header) == 20 && alignof(Ipv4Header) == 1);

// RFC 8200 section 3.
struct Ipv6Header {
  Be32 version_class_and_flow;
  Be16 payload_length;
  uint8_t next_header;
  uint8_t hop_limit;
  IpAddress source;
  IpAddress destination;
};
static_assert(sizeof(Ipv6Header) == 40 && alignof(Ipv6Header) == 1);

// RFC 8200 section 4.5.
struct Ipv6FragmentHeader {
  static constexpr uint16_t more_fragments = 1;
  static constexpr uint16_t offset_mask = 0xfff8;

  uint8_t next_header;
  uint8_t reserved;
  Be16 fragment;
  Be32 identification;
};
static_assert(sizeof(Ipv6FragmentHeader) == 8 && alignof(Ipv6FragmentHeader) == 1);

// RFC 768.
struct UdpHeader {
  Be16 source_port;
  Be16 destination_port;
  Be16 length;
  Be16 checksum;
};
static_assert(sizeof(UdpHeader) == 8 && alignof(UdpHeader) == 1);

// RFC 9293 section 3.1.
struct TcpHeader {
  static constexpr uint8_t fin = 0x01;
  static constexpr uint8_t syn = 0x02;
  static constexpr uint8_t rst = 0x04;
  static constexpr uint8_t psh = 0x08;
  static constexpr uint8_t ack = 0x10;

  Be16 source_port;
  Be16 destination_port;
  Be32 sequence;
  Be32 acknowledgement;
  uint8_t data_offset;  // in the upper four bits
  uint8_t flags;
  Be16 window;
  Be16 checksum;
  Be16 urgent_pointer;

  // With options.
  size_t size() const noexcept { return size_t{4} * (data_offset >> 4); }
};
static_assert(sizeof(TcpHeader) == 20 && alignof(TcpHeader) == 1);

constexpr size_t ip_header_size(Family family) noexcept {
  return family == Family::ipv4 ? sizeof(Ipv4Header) : sizeof(Ipv6Header);
}

constexpr EtherType ether_type_of(Family family) noexcept {
  return family == Family::ipv4 ? EtherType::ipv4 : EtherType::ipv6;
}

// Nothing unless the bytes hold a whole fixed header of either version.
inline std::optional<Family> family_of(Bytes packet) noexcept {
  if (packet.size() >= sizeof(Ipv4Header) && packet[0] >> 4 == 4) return Family::ipv4;
  if (packet.size() >= sizeof(Ipv6Header) && packet[0] >> 4 == 6) return Family::ipv6;
  return std::nullopt;
}

// These four need a packet that has a family.
inline IpAddress source_of(Bytes packet) noexcept {
  return packet[0] >> 4 == 4 ? IpAddress::v4(load<Be32>(&packet[offsetof(Ipv4Header, source)]))
                             : load<IpAddress>(&packet[offsetof(Ipv6Header, source)]);
}
inline IpAddress destination_of(Bytes packet) noexcept {
  return packet[0] >> 4 == 4 ? IpAddress::v4(load<Be32>(&packet[offsetof(Ipv4Header, destination)]))
                             : load<IpAddress>(&packet[offsetof(Ipv6Header, destination)]);
}
inline uint8_t hop_limit_of(Bytes packet) noexcept {
  return packet[packet[0] >> 4 == 4 ? offsetof(Ipv4Header, time_to_live)
                                    : offsetof(Ipv6Header, hop_limit)];
}
// What the header claims, itself included.
inline size_t length_of(Bytes packet) noexcept {
  return packet[0] >> 4 == 4
             ? size_t{load<Be16>(&packet[offsetof(Ipv4Header, total_length)])}
             : sizeof(Ipv6Header) + load<Be16>(&packet[offsetof(Ipv6Header, payload_length)]);
}

// The traffic class of a router's own messages: RFC 1812 section 4.3.2.5.
inline constexpr uint8_t internetwork_control = 0xc0;

struct IpFields {
  IpAddress source;
  IpAddress destination;
  uint8_t protocol = 0;
  uint8_t hop_limit = 64;
  uint16_t payload_length = 0;
  uint8_t traffic_class = 0;
  // IPv4 only.
  bool dont_fragment = false;
  uint16_t identification = 0;
};

// Writes a header of the destination's family. Returns its size, or 0 if it does not fit.
size_t write_ip_header(MutableBytes out, const IpFields& fields) noexcept;

inline constexpr int most_extension_headers = 8;

struct Transport {
  uint8_t protocol = 0;
  // From the start of the IP header. Never past the bytes given, but perhaps at their end.
  uint32_t offset = 0;
  bool is_fragment = false;
  // Any fragment but the first: there is no transport header at `offset`.
  bool is_later_fragment = false;
  // IPv6 only: where the first fragment header is, or 0.
  uint32_t fragment_header = 0;
  // IPv6 only: a type 0 routing header has hops left, so the destination is not the last.
  bool is_source_routed = false;

  bool operator==(const Transport&) const = default;
};

// Steps over IPv4 options or IPv6 extension headers. Nothing if they are cut short or too many.
// The bytes may be only the start of the packet.
std::optional<Transport> find_transport(Bytes packet) noexcept;

enum class Ipv4Options : uint8_t { ok, malformed, source_route };

struct Ipv4OptionsVerdict {
  Ipv4Options kind = Ipv4Options::ok;
  uint8_t offset = 0;  // of the byte at fault, for a parameter problem
};

Ipv4OptionsVerdict inspect_ipv4_options(Bytes packet) noexcept;
// For fragments after the first: RFC 791 section 3.1. The header keeps its size.
void blank_uncopied_options(MutableBytes header) noexcept;

}  // namespace ipoib
