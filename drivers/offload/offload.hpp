#pragma once

#include <cstdint>

#include "protocol/wire/checksum.hpp"

namespace ipoib {

// virtio_net_hdr, the checksum and GSO request of a frame: virtio 1.2 section 5.1.6, in the
// processor's byte order. Linux's own definition does not compile as C++.
struct VnetHeader {
  static constexpr uint8_t needs_checksum = 1;

  enum Segmentation : uint8_t {
    none = 0,
    tcp_ipv4 = 1,
    tcp_ipv6 = 4,
    udp = 5,
    sctp = 0x7f,  // ours: virtio has no such type
    ecn_flag = 0x80
  };

  uint8_t flags = 0;
  uint8_t segmentation = none;
  uint16_t header_length = 0;
  uint16_t segment_size = 0;  // of the payload
  // The sum from `checksum_start` to the end goes at `checksum_offset` past that start, where the
  // sender has put the sum of the pseudo-header.
  uint16_t checksum_start = 0;
  uint16_t checksum_offset = 0;
};
static_assert(sizeof(VnetHeader) == 10);

// Checksum::add() for payloads, with the widest vectors that suit the processor. Another core or a
// device wrote them, so as it goes it prefetches as many bytes from `next`, if there is one.
Checksum add_payload(Checksum sum, Bytes bytes, const uint8_t* next = nullptr) noexcept;
// The same, and in the same pass it copies the bytes to `to`.
Checksum copy_payload(Checksum sum, Bytes bytes, const uint8_t* next, uint8_t* to) noexcept;

}  // namespace ipoib
