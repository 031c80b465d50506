#pragma once

#include <random>
#include <vector>

#include "device/burst.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

// 10.N.0.H, or 2001:db8:N::H.
inline IpAddress address_in(Family family, uint8_t network, uint8_t host) {
  if (family == Family::ipv4) return IpAddress::v4(0x0a000000 | network << 16 | host);
  return IpAddress{{0x20, 0x01, 0x0d, 0xb8, 0, network}}.plus(host);
}

// As a link hands it over.
struct RandomPacket {
  std::vector<uint8_t> bytes;
  uint8_t kind = 0;
};

// Well-formed packets, and faults at the edges of what a router checks.
class RandomPackets {
 public:
  explicit RandomPackets(unsigned seed) : random_(seed) {}

  size_t below(size_t limit) { return random_() % limit; }
  bool one_in(size_t count) { return count != 0 && below(count) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  // UDP, or TCP that may be a SYN with an MSS.
  RandomPacket valid(const IpAddress& from, const IpAddress& to, size_t size) {
    RandomPacket packet{std::vector<uint8_t>(size), uint8_t(to.is_v4() ? kind_ipv4 : kind_ipv6)};
    for (uint8_t& byte : std::span(packet.bytes).last(4)) byte = random_();
    const uint8_t protocol = pick({ip_protocol::udp, ip_protocol::tcp});
    const size_t at = ip_header_size(to.family());
    write_ip_header(packet.bytes, {.source = from,
                                   .destination = to,
                                   .protocol = protocol,
                                   .hop_limit = pick<uint8_t>({2, 64, 128, 255}),
                                   .payload_length = uint16_t(size - at),
                                   .dont_fragment = one_in(2),
                                   .identification = uint16_t(below(4))});
    store(&packet.bytes[at], std::array<Be16, 2>{uint16_t(below(64)), uint16_t(below(16))});
    if (protocol == ip_protocol::tcp) {
      packet.bytes[at + offsetof(TcpHeader, data_offset)] = 6 << 4;
      packet.bytes[at + offsetof(TcpHeader, flags)] = one_in(3) ? TcpHeader::syn : TcpHeader::ack;
      store(&packet.bytes[at + sizeof(TcpHeader)],
            std::array<Be16, 2>{0x0204, pick<uint16_t>({536, 1460, 2004, 8960})});
    }
    return packet;
  }

  // Of an undamaged IPv4 packet. `field` is the header's flags and offset.
  static RandomPacket fragment_of(RandomPacket packet, size_t size, uint16_t field) {
    std::vector<uint8_t>& bytes = packet.bytes;
    bytes.resize(size);
    store(&bytes[offsetof(Ipv4Header, total_length)], Be16(size));
    store(&bytes[offsetof(Ipv4Header, fragment)], Be16(field));
    put_sum(bytes, offsetof(Ipv4Header, checksum));
    return packet;
  }

  // Some of the changes leave it valid.
  void damage(RandomPacket& packet) {
    std::vector<uint8_t>& bytes = packet.bytes;
    const bool is_v4 = packet.kind == kind_ipv4;
    change_header(bytes, is_v4);
    if (one_in(4)) change_header(bytes, is_v4);
    if (is_v4) sum_header(bytes);
    switch (below(12)) {
      case 0: bytes[below(is_v4 ? 20 : 40)] ^= 1 << below(8); break;
      case 1: bytes.resize(pick<size_t>({1, 19, 20, 39, 40, bytes.size() - 1})); break;
      case 2:
      case 3: bytes.resize(bytes.size() + 1 + below(18)); break;
      case 4: packet.kind = pick({kind_ipv4, kind_ipv6, kind_arp}); break;
      case 5: packet.kind |= kind_link_multicast; break;
      default: break;
    }
  }

 private:
  void change_header(std::vector<uint8_t>& bytes, bool is_v4) {
    const size_t address = is_v4 ? pick({12, 16}) : pick({8, 24});
    const auto payload = uint16_t(bytes.size() - (is_v4 ? 0 : sizeof(Ipv6Header)));
    switch (below(9)) {
      case 0: bytes[is_v4 ? 8 : 7] = pick({0, 1, 2}); break;
      case 1: bytes[0] = pick({0x05, 0x44, 0x45, 0x4f, 0x55, 0x60, 0x6f, 0x70, 0xc5, 0xe0}); break;
      case 2:
        bytes[address] = pick({0, 1, 126, 127, 128, 168, 169, 170, 223, 224, 253, 254, 255});
        bytes[address + 1] = pick({0x80, 254});  // link-local, after 0xfe or 169
        break;
      case 3:
        store(&bytes[is_v4 ? 2 : 4],
              Be16(pick({0, 19, 20, 33, 40, payload - 1, payload + 1, 0x8000, 0xffff})));
        break;
      case 4: bytes[is_v4 ? 9 : 6] = pick({0, 1, 6, 17, 43, 44, 47, 50, 58, 60, 132}); break;
      case 5: is_v4 ? add_ipv4_options(bytes) : add_ipv6_options(bytes); break;
      case 6:
        if (is_v4) store(&bytes[6], Be16(pick({0x2000, 0x2001, 0x00b9, 0x1fff})));
        break;
      default: break;
    }
  }

  // Padding, a source route, or a bad length.
  void add_ipv4_options(std::vector<uint8_t>& bytes) {
    const uint8_t kind = pick({1, 1, 131, 7});
    const uint8_t length = kind == 1 ? 1 : pick({7, 9});
    bytes.insert(bytes.begin() + sizeof(Ipv4Header), {kind, length, 4, 2, 0, 0, 0, 0});
    bytes[0] = 0x47;
    store(&bytes[2], Be16(bytes.size()));
  }

  static void add_ipv6_options(std::vector<uint8_t>& bytes) {
    const uint8_t next = std::exchange(bytes[6], ip_protocol::destination_options);
    bytes.insert(bytes.begin() + sizeof(Ipv6Header), {next, 0, 1, 4, 0, 0, 0, 0});
    store(&bytes[4], Be16(bytes.size() - sizeof(Ipv6Header)));
  }

  // Sometimes the identification takes the sum, so that the checksum is one that a lower TTL
  // carries, or nearly.
  void sum_header(std::vector<uint8_t>& bytes) {
    size_t field = offsetof(Ipv4Header, checksum);
    if (one_in(4)) {
      store(&bytes[field], Be16(pick({0x0000, 0xfdff, 0xfefe, 0xfeff, 0xff00, 0xfffe, 0xffff})));
      field = offsetof(Ipv4Header, identification);
    }
    put_sum(bytes, field);
  }

  static void put_sum(std::vector<uint8_t>& bytes, size_t field) {
    store(&bytes[field], Be16(0));
    store(&bytes[field], Checksum().add(Bytes(bytes).first(bytes[0] == 0x47 ? 28 : 20)).finish());
  }

  std::mt19937 random_;
};

}  // namespace ipoib
