#pragma once

#include <initializer_list>

#include "packets.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"

// Tunnel and SCTP packets, built with the plain codecs as the measure of the code under test.
namespace ipoib {

inline IpFields outer_fields(bool ipv6, uint8_t protocol, size_t size, uint16_t identification) {
  return {.source = *IpAddress::parse(ipv6 ? "2001:db8:9::1" : "198.51.100.2"),
          .destination = *IpAddress::parse(ipv6 ? "2001:db8:9::2" : "10.0.0.1"),
          .protocol = protocol,
          .payload_length = uint16_t(size),
          .identification = identification};
}

inline ByteVector with_ip_header(const IpFields& ip, const ByteVector& payload) {
  ByteVector header(ip_header_size(ip.destination.family()));
  write_ip_header(header, ip);
  return header + payload;
}

struct Tunnel {
  bool ipv6 = false;
  uint8_t protocol = ip_protocol::udp;
  size_t header_size = 30;  // from the outer IP header to the inner one: VXLAN's
  bool has_checksum = false;

  size_t overhead() const { return (ipv6 ? 40 : 20) + header_size; }

  // `for_gso` leaves the checksum as the kernel does in a super-packet.
  ByteVector wrap(const ByteVector& inner, uint16_t identification, bool for_gso = false) const {
    ByteVector payload = pattern(header_size) + inner;
    const IpFields ip = outer_fields(ipv6, protocol, payload.size(), identification);
    if (protocol == ip_protocol::udp) {
      store(payload.data(), UdpHeader{50000, 4789, uint16_t(payload.size()), 0});
      Checksum sum = pseudo_header_sum(ip.source, ip.destination, protocol, payload.size());
      const Be16 field = for_gso ? sum.folded() : sum.add(payload).finish();
      if (has_checksum) store(&payload[6], field == 0 ? Be16(0xffff) : field);
    } else if (protocol == ip_protocol::gre) {
      payload[0] = has_checksum ? 0x80 : 0;
      if (has_checksum) store(&payload[4], Be32{});
      if (has_checksum && !for_gso) store(&payload[4], Checksum().add(payload).finish());
    }
    return with_ip_header(ip, payload);
  }
};

inline ByteVector sctp_chunk(uint8_t type, size_t size) {
  ByteVector chunk = pattern(size);
  chunk[0] = type;
  store(&chunk[2], Be16(uint16_t(size)));
  chunk.resize((size + 3) / 4 * 4);
  return chunk;
}

// The CRC is computed a bit at a time. `partial` leaves it 0, as the kernel does.
inline ByteVector sctp_packet(bool ipv6, std::initializer_list<ByteVector> chunks,
                              uint16_t identification = 0, bool partial = false) {
  ByteVector sctp = pattern(8) + ByteVector(4);
  for (const ByteVector& chunk : chunks) sctp = std::move(sctp) + chunk;
  uint32_t crc = UINT32_MAX;
  for (const uint8_t byte : sctp) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
  }
  for (size_t i = 0; i < 4 && !partial; ++i) sctp[8 + i] = uint8_t(~crc >> (8 * i));
  return with_ip_header(outer_fields(ipv6, ip_protocol::sctp, sctp.size(), identification), sctp);
}

}  // namespace ipoib
