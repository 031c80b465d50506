#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/wire/ip.hpp"

// IP protocol numbers.
namespace ipoib {

struct ProtocolName {
  std::string_view name;
  uint8_t number;
};

inline constexpr std::array<ProtocolName, 10> protocol_names{{{"tcp", ip_protocol::tcp},
                                                              {"udp", ip_protocol::udp},
                                                              {"sctp", ip_protocol::sctp},
                                                              {"icmp", ip_protocol::icmp},
                                                              {"icmpv6", ip_protocol::icmpv6},
                                                              {"igmp", ip_protocol::igmp},
                                                              {"gre", ip_protocol::gre},
                                                              {"esp", ip_protocol::esp},
                                                              {"ospf", ip_protocol::ospf},
                                                              {"vrrp", ip_protocol::vrrp}}};

// Without options. 0 where all that follows the IP headers counts as payload.
constexpr size_t transport_header_size(uint8_t protocol) noexcept {
  if (protocol == ip_protocol::udp || protocol == ip_protocol::icmp ||
      protocol == ip_protocol::icmpv6) {
    return sizeof(UdpHeader);
  }
  if (protocol == ip_protocol::tcp) return sizeof(TcpHeader);
  return protocol == ip_protocol::sctp ? 12 : 0;
}

// A name in either letter case, or a number.
std::optional<uint8_t> parse_protocol(std::string_view text);
std::string protocol_name(uint8_t protocol);

}  // namespace ipoib
