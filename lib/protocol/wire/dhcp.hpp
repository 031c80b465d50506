#pragma once

#include <optional>
#include <vector>

#include "protocol/wire/ip.hpp"

namespace ipoib {

inline constexpr uint16_t dhcp_server_port = 67;
inline constexpr uint16_t dhcp_client_port = 68;

// RFC 2131 section 2, up to the options. RFC 4390 leaves the hardware address empty.
struct DhcpHeader {
  static constexpr uint8_t request = 1;
  static constexpr uint8_t reply = 2;
  static constexpr uint16_t broadcast = 0x8000;
  static constexpr uint8_t ethernet = 1;

  uint8_t operation;
  uint8_t hardware_type;
  uint8_t hardware_length;
  uint8_t hops;
  Be32 transaction;
  Be16 seconds;
  Be16 flags;
  Be32 client_address;   // ciaddr
  Be32 offered_address;  // yiaddr
  Be32 next_server;
  Be32 relay_address;  // giaddr
  std::array<uint8_t, 16> hardware_address;
  std::array<uint8_t, 192> names;
};
static_assert(sizeof(DhcpHeader) == 236 && alignof(DhcpHeader) == 1);

struct DhcpMessage {
  DhcpHeader header;
  Bytes options;  // which a relay passes on unread

  // From a whole IPv4 packet, whose UDP length and checksum it checks.
  static std::optional<DhcpMessage> parse(Bytes packet) noexcept;
  // As an IPv4 packet from the server port.
  std::vector<uint8_t> write(const IpAddress& source, const IpAddress& destination, uint16_t port,
                             uint16_t identification) const;
};

// The UDP payload of an unfragmented IPv4 packet to that port, or else nothing.
Bytes dhcp_message_to(uint16_t port, Bytes packet) noexcept;
// The operation of an unfragmented IPv4 packet to the server port, or else 0.
uint8_t dhcp_operation_of(Bytes packet) noexcept;

}  // namespace ipoib
