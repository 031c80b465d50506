#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/wire/ip.hpp"

namespace ipoib::test {

using Packet = std::vector<uint8_t>;

inline IpAddress ip(std::string_view text) { return IpAddress::parse(text).value(); }

// Spaces are for the reader.
inline Packet hex(std::string digits) {
  std::erase(digits, ' ');
  Packet bytes;
  for (size_t at = 0; at < digits.size(); at += 2) {
    bytes.push_back(uint8_t(std::stoi(digits.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

inline Packet written(const auto& message) {
  Packet bytes(2048, 0xee);
  bytes.resize(message.write(bytes));
  return bytes;
}

inline Packet ip_packet(std::string_view source, std::string_view destination, uint8_t protocol,
                        const Packet& payload) {
  Packet packet(ip_header_size(ip(source).family()));
  write_ip_header(packet, {ip(source), ip(destination), protocol, 64, uint16_t(payload.size())});
  packet.insert(packet.end(), payload.begin(), payload.end());
  return packet;
}

inline Packet ipv4_packet(uint8_t protocol, const Packet& payload) {
  return ip_packet("192.0.2.1", "198.51.100.2", protocol, payload);
}

inline Packet ipv6_packet(uint8_t protocol, const Packet& payload) {
  return ip_packet("2001:db8::1", "2001:db8::2", protocol, payload);
}

// RFC 1071 at its plainest, to judge the fast version by. It is 0 for bytes that hold their own.
inline uint16_t plain_checksum(Bytes bytes) {
  uint32_t sum = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    sum += at % 2 == 0 ? bytes[at] << 8 : bytes[at];
    if (sum > 0xffff) sum -= 0xffff;
  }
  return uint16_t(~sum);
}

// With the pseudo header, for a packet with no options or extension headers.
inline uint16_t plain_transport_checksum(const Packet& packet) {
  const bool is_v4 = packet[0] >> 4 == 4;
  const size_t length = packet.size() - (is_v4 ? 20 : 40);
  Packet summed{0, packet[is_v4 ? 9 : 6], uint8_t(length >> 8), uint8_t(length)};
  summed.insert(summed.end(), packet.begin() + (is_v4 ? 12 : 8), packet.end());
  return plain_checksum(summed);
}

inline Packet with_checksum(Packet packet, size_t field_offset) {
  store(&packet[field_offset], Be16(0));
  store(&packet[field_offset], Be16(plain_transport_checksum(packet)));
  return packet;
}

inline Packet with_ipv4_checksum(Packet packet) {
  store(&packet[10], Be16(0));
  store(&packet[10], Be16(plain_checksum(Bytes(packet).first(size_t{4} * (packet[0] & 0xf)))));
  return packet;
}

inline Packet with_byte(Packet packet, size_t offset, uint8_t value) {
  packet.at(offset) = value;
  return packet;
}

}  // namespace ipoib::test
