#pragma once

#include <array>
#include <cstdint>

#include "device/queue.hpp"
#include "protocol/wire/ip.hpp"

// What the fast path asks of each IP version. header_check.cpp has is_ordinary() for vectors too.
namespace ipoib {

struct Ipv4 {
  static constexpr Family family = Family::ipv4;
  static constexpr size_t address_size = 4;
  static constexpr size_t header_size = sizeof(Ipv4Header);
  static constexpr size_t ttl_offset = offsetof(Ipv4Header, time_to_live);
  static constexpr size_t protocol_offset = offsetof(Ipv4Header, protocol);
  static constexpr size_t source_offset = offsetof(Ipv4Header, source);
  static constexpr size_t destination_offset = offsetof(Ipv4Header, destination);

  // From here on, the checksum carries when the TTL falls. That is one packet in 32,768.
  static constexpr uint32_t carrying_ttl_word = 0xfffe0000;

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

  // It has no options.
  static bool is_ordinary(const uint8_t* header) noexcept {
    uint64_t sum = 0;
    for (size_t at = 0; at < header_size; at += 4) sum += load<uint32_t>(header + at);
    // The folded sum is 0xffff exactly when 0xffff divides this one, which is not 0.
    return sum % 0xffff == 0 && header[0] == 0x45 && length(header) >= header_size &&
           header[ttl_offset] > 1 && load<uint32_t>(header + ttl_offset) < carrying_ttl_word &&
           (special[header[source_offset]] | special[header[destination_offset]]) == 0;
  }

  static size_t payload_offset(const uint8_t* header) noexcept {
    return size_t{4} * (header[0] & 0xf);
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
    const auto word = load<uint32_t>(header + ttl_offset);
    store(header + ttl_offset, word + 0xffff + (word >= carrying_ttl_word ? 0x10000 : 0));
  }
  static void decrement_ordinary_ttl(uint8_t* header) noexcept {
    store(header + ttl_offset, load<uint32_t>(header + ttl_offset) + 0xffff);
  }
};

struct Ipv6 {
  static constexpr Family family = Family::ipv6;
  static constexpr size_t address_size = 16;
  static constexpr size_t header_size = sizeof(Ipv6Header);
  static constexpr size_t ttl_offset = offsetof(Ipv6Header, hop_limit);
  static constexpr size_t protocol_offset = offsetof(Ipv6Header, next_header);
  static constexpr size_t source_offset = offsetof(Ipv6Header, source);
  static constexpr size_t destination_offset = offsetof(Ipv6Header, destination);

  static uint32_t length(const uint8_t* header) noexcept {
    return header_size +
           __builtin_bswap16(load<uint16_t>(header + offsetof(Ipv6Header, payload_length)));
  }

  // Every special address starts with 00, fe or ff.
  static bool is_special(uint8_t first_byte) noexcept { return uint8_t(first_byte + 2) <= 2; }

  static bool is_ordinary(const uint8_t* header) noexcept {
    const uint8_t next = header[protocol_offset];
    // An extension header may hide a SYN, and ICMPv6 may be neighbour discovery.
    const bool plain_payload = next == ip_protocol::udp || next == ip_protocol::tcp ||
                               next == ip_protocol::esp || next == ip_protocol::sctp;
    return header[0] >> 4 == 6 && header[ttl_offset] > 1 && plain_payload &&
           !is_special(header[source_offset]) && !is_special(header[destination_offset]);
  }

  // By the fixed header alone.
  static size_t payload_offset(const uint8_t* /*header*/) noexcept { return header_size; }
  static bool is_fragment(const uint8_t* /*header*/) noexcept { return false; }

  static uint64_t high_half(const uint8_t* header) noexcept {
    return load<uint64_t>(header + destination_offset);
  }
  static uint64_t low_half(const uint8_t* header) noexcept {
    return load<uint64_t>(header + destination_offset + 8);
  }

  static void decrement_ttl(uint8_t* header) noexcept { --header[ttl_offset]; }
  static void decrement_ordinary_ttl(uint8_t* header) noexcept { decrement_ttl(header); }
};

}  // namespace ipoib
