#pragma once

#include <cstdint>

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// The Internet checksum, RFC 1071. Words are summed in the processor's byte order, which gives
// the same bytes in the end.
class Checksum {
 public:
  // Pieces may have any length, as the segments of a chained packet do.
  Checksum& add(Bytes bytes) noexcept {
    const uint64_t piece = sum_words(bytes);
    sum_ += at_odd_offset_ ? __builtin_bswap16(fold(piece)) : piece;
    at_odd_offset_ = at_odd_offset_ != (bytes.size() % 2 != 0);
    return *this;
  }

  // Not complemented: what a checksum offload expects to find in the field.
  Be16 folded() const noexcept { return as_field(fold(sum_)); }
  // For a field that was zero while it was summed. UDP sends 0xffff in place of 0.
  Be16 finish() const noexcept { return as_field(uint16_t(~fold(sum_))); }
  // For bytes that include their checksum.
  bool is_valid() const noexcept { return fold(sum_) == 0xffff; }

 private:
  // 32-bit words in a 64-bit sum need no carry, so the compiler can use vector registers.
  static uint64_t sum_words(Bytes bytes) noexcept {
    const size_t words = bytes.size() / 4;
    uint64_t sum = 0;
    for (size_t i = 0; i < words; ++i) sum += load<uint32_t>(bytes.data() + 4 * i);
    if (bytes.size() % 4 >= 2) sum += load<uint16_t>(bytes.data() + 4 * words);
    if (bytes.size() % 2 != 0) sum += load<uint16_t>(std::array{bytes.back(), uint8_t{0}}.data());
    return sum;
  }
  static uint16_t fold(uint64_t sum) noexcept {
    const auto half = uint32_t((sum + (sum << 32 | sum >> 32)) >> 32);
    return uint16_t((half + (half << 16 | half >> 16)) >> 16);
  }
  static Be16 as_field(uint16_t sum) noexcept { return load<Be16>(&sum); }

  uint64_t sum_ = 0;
  bool at_odd_offset_ = false;
};

// RFC 9293 section 3.1 and RFC 8200 section 8.1. Go on with add() for the transport bytes.
inline Checksum pseudo_header_sum(const IpAddress& source, const IpAddress& destination,
                                  uint8_t protocol, uint32_t transport_length) noexcept {
  const std::array<Be32, 2> rest{transport_length, protocol};
  return Checksum().add(source.wire_bytes()).add(destination.wire_bytes()).add(bytes_of(rest));
}

// The checksum after one aligned word has changed: RFC 1624, equation 3.
constexpr uint16_t update_checksum(uint16_t checksum, uint16_t before, uint16_t after) noexcept {
  uint32_t sum = uint32_t{uint16_t(~checksum)} + uint16_t(~before) + after;
  sum = (sum & 0xffff) + (sum >> 16);
  return uint16_t(~(sum + (sum >> 16)));
}

}  // namespace ipoib
