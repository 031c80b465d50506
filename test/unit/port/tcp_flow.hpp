#pragma once

#include "offload/offload.hpp"
#include "packets.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

// Builds packets with the plain codecs, as the measure of the code under test.
struct Flow {
  bool ipv6 = false;
  uint16_t port = 1000;
  size_t option_words = 3;
  uint32_t first_sequence = 0xffff'ff00;

  size_t tcp_start() const { return ipv6 ? 40 : 20; }
  size_t headers_size() const { return tcp_start() + 20 + 4 * option_words; }

  // `partial` leaves the checksum as the kernel does for an offload.
  ByteVector packet(size_t offset, size_t size, uint16_t identification, uint8_t flags,
                    bool partial = false) const {
    const TcpHeader header{port,
                           80,
                           uint32_t(first_sequence + offset),
                           7,
                           uint8_t((5 + option_words) << 4),
                           flags,
                           512,
                           0,
                           0};
    ByteVector tcp =
        ByteVector{} + bytes_of(header) + ByteVector(4 * option_words, 1) + pattern(size, offset);
    const IpFields ip{.source = *IpAddress::parse(ipv6 ? "2001:db8::1" : "192.0.2.1"),
                      .destination = *IpAddress::parse(ipv6 ? "2001:db8::2" : "192.0.2.2"),
                      .protocol = ip_protocol::tcp,
                      .payload_length = uint16_t(tcp.size()),
                      .identification = identification};
    Checksum sum = pseudo_header_sum(ip.source, ip.destination, ip.protocol, tcp.size());
    store(&tcp[16], partial ? sum.folded() : sum.add(tcp).finish());
    ByteVector bytes(tcp_start());
    write_ip_header(bytes, ip);
    return bytes + tcp;
  }

  VnetHeader request(size_t segment_size) const {
    return {.flags = VnetHeader::needs_checksum,
            .segmentation = ipv6 ? VnetHeader::tcp_ipv6 : VnetHeader::tcp_ipv4,
            .segment_size = uint16_t(segment_size),
            .checksum_start = uint16_t(14 + tcp_start()),
            .checksum_offset = 16};
  }
};

}  // namespace ipoib
