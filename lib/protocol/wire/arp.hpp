#pragma once

#include <cstdint>
#include <optional>

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/ip_address.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

// RFC 826, and RFC 4391 section 9.2 for InfiniBand. The bytes start after the link header.
struct ArpPacket {
  enum class Operation : uint8_t { request = 1, reply = 2 };
  static constexpr size_t largest_size = 56;

  Operation operation = Operation::request;
  LinkAddress sender_link;
  IpAddress sender_ip = IpAddress::v4(0);
  std::optional<LinkAddress> target_link;  // all zeros on the wire when absent
  IpAddress target_ip = IpAddress::v4(0);

  // Ignores padding after the packet.
  static std::optional<ArpPacket> parse(Bytes bytes, LinkType link) noexcept;
  // Returns the size, or 0 if it does not fit or the link addresses differ in type.
  size_t write(MutableBytes out) const noexcept;

  bool operator==(const ArpPacket&) const = default;
};

}  // namespace ipoib
