#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

enum class Lid : uint16_t {};
enum class Qpn : uint32_t {};
enum class Guid : uint64_t {};

inline constexpr Lid first_multicast_lid{0xc000};
inline constexpr Lid permissive_lid{0xffff};  // follows the last multicast LID
inline constexpr Qpn multicast_qpn{0xffffff};
inline constexpr Qpn management_qpn{1};
inline constexpr uint32_t management_qkey = 0x80010000;
inline constexpr size_t grh_size = 40;
inline constexpr size_t grh_source_offset = 8;
inline constexpr size_t grh_destination_offset = 24;
inline constexpr size_t largest_link_mtu = 4096;

// A management datagram.
using Mad = std::array<uint8_t, 256>;

struct Gid {
  std::array<uint8_t, 16> bytes{};

  static Gid of(Guid guid, uint64_t subnet_prefix = 0xfe80'0000'0000'0000);
  Guid guid() const noexcept { return Guid{uint64_t{load<Be64>(&bytes[8])}}; }
  bool is_multicast() const noexcept { return bytes[0] == 0xff; }

  auto operator<=>(const Gid&) const = default;
};

struct Pkey {
  uint16_t value = 0;

  uint16_t partition() const { return value & 0x7fff; }
  bool is_full_member() const { return (value & 0x8000) != 0; }
  Pkey as_full_member() const { return {uint16_t(value | 0x8000)}; }
  bool same_partition(Pkey other) const { return partition() == other.partition(); }
  // Two limited members cannot talk.
  bool matches(Pkey other) const {
    return partition() != 0 && same_partition(other) &&
           (is_full_member() || other.is_full_member());
  }

  auto operator<=>(const Pkey&) const = default;
};

inline constexpr Pkey default_pkey{0x7fff};

inline constexpr uint8_t largest_mtu_code = 5;

// Codes 1 to 5 stand for 256 to 4096 bytes. Omni-Path's 6 and 7 are for 8 and 10 KB, of which we
// use 4096. Any other gives 0.
constexpr uint16_t mtu_bytes(uint8_t code) {
  return code >= 1 && code <= 7 ? 128 << std::min(code, largest_mtu_code) : 0;
}

// RFC 4391 section 6.
struct IpoibHeader {
  Be16 ether_type;
  Be16 reserved;
};
static_assert(sizeof(IpoibHeader) == 4 && alignof(IpoibHeader) == 1);

// RFC 4391 section 4.
Gid broadcast_mgid(Pkey pkey, uint8_t scope = 2);
// The group for an IP multicast address. It takes its scope and P_Key from the broadcast group.
Gid multicast_mgid(const IpAddress& group, const Gid& broadcast);

std::string to_string(const Gid& gid);
std::string to_string(Guid guid);
std::string to_string(Pkey pkey);
std::string to_string(Qpn qpn);
std::string to_string(Lid lid);

}  // namespace ipoib

template <>
struct fmt::formatter<ipoib::Gid> : ipoib::FormatAsText {};
template <>
struct fmt::formatter<ipoib::Guid> : ipoib::FormatAsText {};
template <>
struct fmt::formatter<ipoib::Pkey> : ipoib::FormatAsText {};
template <>
struct fmt::formatter<ipoib::Qpn> : ipoib::FormatAsText {};
template <>
struct fmt::formatter<ipoib::Lid> : ipoib::FormatAsText {};
