#pragma once

#include <array>
#include <optional>

#include "datapath/policy/key.hpp"
#include "device/burst.hpp"
#include "protocol/wire/protocols.hpp"

namespace ipoib::policy {

// Reads packets for one worker's rules, however their headers are laid out.
class HeaderReader {
 public:
  // Fills in all of the key but its sides, and returns where the payload starts. 0 if the headers
  // cannot be trusted.
  template <Family IpVersion>
  uint32_t read(const PacketBurst& burst, size_t i, Key& key) noexcept {
    constexpr bool is_v4 = IpVersion == Family::ipv4;
    constexpr size_t size = ip_header_size(IpVersion);
    const uint8_t* header = burst.headers[i];
    std::memcpy(key.addresses.data(),
                header + (is_v4 ? offsetof(Ipv4Header, source) : offsetof(Ipv6Header, source)),
                is_v4 ? 8 : 32);
    key.protocol =
        header[is_v4 ? offsetof(Ipv4Header, protocol) : offsetof(Ipv6Header, next_header)];
    const bool is_plain =
        !is_v4 || (header[0] == 0x45 && (load<Be16>(header + offsetof(Ipv4Header, fragment)) &
                                         ~Ipv4Header::dont_fragment) == 0);
    if (is_plain && (key.protocol == ip_protocol::udp || key.protocol == ip_protocol::tcp))
        [[likely]] {
      const size_t end = end_of_transport(burst.first_segment(i), key.protocol, size);
      if (end != 0) [[likely]] {
        take_ports(header + size, key);
        return end;
      }
    }
    return read_any(burst.mbuf(i), key);
  }

  // The packet from `offset` on, in one piece. Valid until the next call.
  Bytes rest_of(const rte_mbuf* packet, uint32_t offset) noexcept {
    return packet->nb_segs == 1 ? Bytes(first_segment(packet)).subspan(offset)
                                : gather(packet, offset);
  }

 private:
  // What a datagram's first fragment said, which the others do not repeat.
  struct FirstFragment {
    struct alignas(8) Identity {
      IpAddress source;
      IpAddress destination;
      uint32_t number = 0;
      uint32_t interface = 0;

      bool operator==(const Identity&) const = default;
    };

    Identity identity;
    uint8_t protocol = 0;
    std::array<uint8_t, 4> ports{};
  };

  // 0 unless the bytes hold the whole transport header.
  static size_t end_of_transport(Bytes packet, uint8_t protocol, size_t start) noexcept {
    size_t size = transport_header_size(protocol);
    if (protocol == ip_protocol::tcp && start + size <= packet.size()) {
      size = size_t{4} * (packet[start + offsetof(TcpHeader, data_offset)] >> 4);
      if (size < sizeof(TcpHeader)) return 0;
    }
    return start + size <= packet.size() ? start + size : 0;
  }
  static void take_ports(const uint8_t* transport, Key& key) noexcept {
    key.has_ports = 1;
    store(&key.source_port, load<uint32_t>(transport));
  }

  uint32_t read_any(const rte_mbuf* packet, Key& key) noexcept;
  uint32_t read_bytes(Bytes packet, uint16_t interface, Key& key) noexcept;
  Bytes gather(const rte_mbuf* packet, uint32_t offset) noexcept;

  std::array<std::array<FirstFragment, 4>, 1024> first_fragments_;  // by hash, newest first
  std::array<uint8_t, sizeof(Ipv6Header) + UINT16_MAX> gathered_;
};

}  // namespace ipoib::policy
