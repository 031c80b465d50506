#pragma once

#include <cstdint>
#include <optional>

#include "protocol/wire/link_address.hpp"

namespace ipoib {

// What a packet carries through Linux, in its frame's source MAC: 02:01, the ticket, the ingress
// interface and a stamp. The stamp is 0 on the way up. Our nftables table takes the last four bytes
// through Linux as the packet's priority, and writes them back, stamped, on the way down.
struct Cookie {
  static constexpr std::array<uint8_t, 2> prefix{0x02, 0x01};
  static constexpr uint8_t stamp_mask = 0xf0;
  static constexpr uint8_t stamp = 0xe0;
  static constexpr uint8_t assured_flag = 0x08;
  static constexpr uint8_t may_lease_flag = 0x04;
  static constexpr uint8_t priority_mask = 0x03;  // half of the priority that Linux had given it
  static constexpr uint16_t no_ticket = 0xffff;   // it came in by a shared NIC, and never went up

  uint16_t ticket = 0;
  uint8_t in = 0;
  bool may_lease = false;  // by its conntrack status
  bool is_assured = false;

  MacAddress mac() const noexcept {
    return {{prefix[0], prefix[1], uint8_t(ticket >> 8), uint8_t(ticket), in, 0}};
  }
  // Nothing unless it has come back stamped.
  static std::optional<Cookie> read(const MacAddress& mac) noexcept {
    const auto& bytes = mac.bytes;
    if (bytes[0] != prefix[0] || bytes[1] != prefix[1] || (bytes[5] & stamp_mask) != stamp) {
      return std::nullopt;
    }
    return Cookie{uint16_t(bytes[2] << 8 | bytes[3]), bytes[4], (bytes[5] & may_lease_flag) != 0,
                  (bytes[5] & assured_flag) != 0};
  }
};

}  // namespace ipoib
