#pragma once

#include <rte_mbuf.h>

#include <cstddef>
#include <cstdint>

#include "offload/offload.hpp"
#include "protocol/wire/bytes.hpp"

// SCTP's checksum offload and GSO.
namespace ipoib {

// RFC 9260 section 3.1.
struct SctpHeader {
  Be16 source_port;
  Be16 destination_port;
  Be32 verification_tag;
  Be32 checksum;
};
static_assert(sizeof(SctpHeader) == 12);

// Writes the CRC32c of a packet: `front`, which holds its whole header, and then any buffers.
void write_sctp_checksum(MutableBytes front, const rte_mbuf* rest) noexcept;

// The request for a frame of which the kernel says only that its checksum is not ready. Its path
// MTU is unknown, so the chunks are bundled anew for the least that IPv6 allows.
VnetHeader sctp_request_for(Bytes frame) noexcept;

// How many bytes of a super-packet's chunks make the next packet: as many whole chunks as fit
// `room`, and at least one. It never parts an AUTH chunk from what that covers.
size_t sctp_bundle_size(Bytes chunks, size_t room) noexcept;

}  // namespace ipoib
