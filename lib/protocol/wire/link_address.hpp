#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <variant>

#include "protocol/wire/infiniband.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

enum class LinkType : uint8_t { ethernet, infiniband };

enum class EtherType : uint16_t { ipv4 = 0x0800, arp = 0x0806, vlan = 0x8100, ipv6 = 0x86dd };

struct MacAddress {
  std::array<uint8_t, 6> bytes{};

  static MacAddress broadcast() { return {{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}; }
  // RFC 1112 section 6.4 and RFC 2464 section 7. Any other address gives the broadcast MAC.
  static MacAddress of_group(const IpAddress& group) noexcept;
  bool is_multicast() const { return (bytes[0] & 1) != 0; }

  auto operator<=>(const MacAddress&) const = default;
};

// RFC 4391 section 9.1.1.
struct IpoibAddress {
  static constexpr uint8_t accepts_connections = 0x80;  // RFC 4755 section 3.1

  uint8_t flags = 0;
  Qpn qpn{};
  Gid gid;

  auto operator<=>(const IpoibAddress&) const = default;
};

using LinkAddress = std::variant<MacAddress, IpoibAddress>;

IpAddress link_local_address(const MacAddress& mac);
// RFC 4391 section 8, as Linux forms it: the universal bit is set, not flipped.
IpAddress link_local_address(Guid port_guid);

std::string to_string(const MacAddress& mac);
// As `ip neighbour` prints it.
std::string to_string(const IpoibAddress& address);
std::string to_string(const LinkAddress& address);

}  // namespace ipoib

template <>
struct fmt::formatter<ipoib::MacAddress> : ipoib::FormatAsText {};
template <>
struct fmt::formatter<ipoib::IpoibAddress> : ipoib::FormatAsText {};
