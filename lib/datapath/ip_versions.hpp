#pragma once

#include <array>
#include <cstdint>

#include "port/queue.hpp"
#include "wire/ip.hpp"

// What the fast path asks of each IP version. The tests may turn away a good packet, which then
// takes the full path; they never pass one that the full path would treat differently.
namespace ipoib {

struct Ipv4 {
  static constexpr Family family = Family::ipv4;
  static constexpr size_t address_size = 4;
  static constexpr size_t header_size = sizeof(Ipv4Header);
  static constexpr size_t ttl_offset = offsetof(Ipv4Header, time_to_live);
  static constexpr size_t source_offset = offsetof(Ipv4Header, source);
  static constexpr size_t destination_offset = offsetof(Ipv4Header, destination);

  // First bytes under which there are martian, link-local or multicast addresses.
  static constexpr std::array<uint8_t, 256> special = [] {
    std::array<uint8_t, 256> table{};
    for (size_t i = 0; i < table.size(); ++i) {
      table[i] = uint8_t(i == 0 || i == 127 || i == 169 || i >= 224);
    }
    return table;
  }();

  static uint32_t length(const uint8_t* header) noexcept {
    return __builtin_bswap16(load<uint16_t>(header + offsetof(Ipv4Header, total_length)));
  }

  // And no options.
  static bool has_version_and_length(const uint8_t* header, uint32_t length) noexcept {
    const uint32_t first_word = __builtin_bswap32(load<uint32_t>(header));
    return (first_word & 0xff00ffff) - length == 0x45000000 && length >= header_size;
  }

  static bool is_ordinary(const uint8_t* header) noexcept {
    uint64_t sum = 0;
    for (size_t at = 0; at < header_size; at += 4) sum += load<uint32_t>(header + at);
    // The folded sum is 0xffff exactly when 0xffff divides this one, which is not 0.
    if (sum % 0xffff != 0 || header[ttl_offset] <= 1 ||
        (special[header[source_offset]] | special[header[destination_offset]]) != 0) [[unlikely]] {
      return false;
    }
    return header[offsetof(Ipv4Header, protocol)] != ip_protocol::tcp ||
           (header[header_size + offsetof(TcpHeader, flags)] & TcpHeader::syn) == 0;
  }

  static bool is_fragment(const uint8_t* header) noexcept {
    return (load<Be16>(header + offsetof(Ipv4Header, fragment)) &
            (Ipv4Header::more_fragments | Ipv4Header::offset_mask)) != 0;
  }

  // The destination as the two halves of an IpAddress.
  static uint64_t high_half(const uint8_t* /*header*/) noexcept { return 0; }
  static uint64_t low_half(const uint8_t* header) noexcept {
    return uint64_t{load<uint32_t>(header + destination_offset)} << 32 | 0xffff0000;
  }

  // RFC 1624, on little-endian words: the TTL is the low byte of its word, which falls by one.
  static void decrement_ttl(uint8_t* header) noexcept {
    uint8_t* const field = header + offsetof(Ipv4Header, checksum);
    const uint32_t checksum = load<uint16_t>(field);
    store(field, uint16_t(checksum + 2 - uint32_t(checksum < 0xfffe)));
    --header[ttl_offset];
  }
};

struct Ipv6 {
  static constexpr Family family = Family::ipv6;
  static constexpr size_t address_size = 16;
  static constexpr size_t header_size = sizeof(Ipv6Header);
  static constexpr size_t ttl_offset = offsetof(Ipv6Header, hop_limit);
  static constexpr size_t source_offset = offsetof(Ipv6Header, source);
  static constexpr size_t destination_offset = offsetof(Ipv6Header, destination);

  static uint32_t length(const uint8_t* header) noexcept {
    return header_size +
           __builtin_bswap16(load<uint16_t>(header + offsetof(Ipv6Header, payload_length)));
  }

  static bool has_version_and_length(const uint8_t* header, uint32_t expected) noexcept {
    return header[0] >> 4 == 6 && length(header) == expected;
  }

  // Every special address starts with 00, fe or ff.
  static bool is_special(uint8_t first_byte) noexcept { return uint8_t(first_byte + 2) <= 2; }

  static bool is_ordinary(const uint8_t* header) noexcept {
    const uint8_t next = header[offsetof(Ipv6Header, next_header)];
    const uint8_t* payload = header + header_size;
    // An extension header may hide a SYN, and ICMPv6 may be neighbour discovery.
    const bool plain_payload =
        next == ip_protocol::udp || next == ip_protocol::esp || next == ip_protocol::sctp ||
        (next == ip_protocol::tcp && (payload[offsetof(TcpHeader, flags)] & TcpHeader::syn) == 0);
    return header[ttl_offset] > 1 && plain_payload && !is_special(header[source_offset]) &&
           !is_special(header[destination_offset]);
  }

  // No ordinary packet has an extension header.
  static bool is_fragment(const uint8_t* /*header*/) noexcept { return false; }

  static uint64_t high_half(const uint8_t* header) noexcept {
    return load<uint64_t>(header + destination_offset);
  }
  static uint64_t low_half(const uint8_t* header) noexcept {
    return load<uint64_t>(header + destination_offset + 8);
  }

  static void decrement_ttl(uint8_t* header) noexcept { --header[ttl_offset]; }
};

}  // namespace ipoib
