#include "offload/sctp.hpp"

#include <rte_byteorder.h>
#include <rte_hash_crc.h>

#include <algorithm>

#include "device/buffers.hpp"
#include "offload/frame_layout.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// RFC 9260 section 3.2.
struct ChunkHeader {
  static constexpr uint8_t authentication = 0x0f;  // RFC 4895 section 4.2

  uint8_t type;
  uint8_t flags;
  Be16 length;  // without the padding
};

// rte_hash_crc() itself reads through pointers that it takes to be aligned.
uint32_t add_to_crc(uint32_t crc, Bytes bytes) noexcept {
  for (; bytes.size() >= sizeof(uint64_t); bytes = bytes.subspan(sizeof(uint64_t))) {
    crc = rte_hash_crc_8byte(load<uint64_t>(bytes.data()), crc);
  }
  for (const uint8_t byte : bytes) crc = rte_hash_crc_1byte(byte, crc);
  return crc;
}

}  // namespace

// RFC 9260 appendix A.
void write_sctp_checksum(MutableBytes front, const rte_mbuf* rest) noexcept {
  uint8_t* const field = &front[offsetof(SctpHeader, checksum)];
  store(field, uint32_t{0});
  uint32_t crc = add_to_crc(UINT32_MAX, front);
  for (; rest != nullptr; rest = rest->next) crc = add_to_crc(crc, first_segment(rest));
  store(field, uint32_t{rte_cpu_to_le_32(~crc)});
}

VnetHeader sctp_request_for(Bytes frame) noexcept {
  const IpLayer layer = find_outer_layer(frame, frame.size()).value_or(IpLayer{});
  const bool may_be_several = frame.size() > layer.ip + least_ipv6_mtu;
  const size_t headers = layer.transport - layer.ip + sizeof(SctpHeader);
  return {.flags = VnetHeader::needs_checksum,
          // For a frame that is malformed, a request that Gso refuses.
          .segmentation = may_be_several || layer.ip == 0 ? VnetHeader::sctp : VnetHeader::none,
          .segment_size = uint16_t(least_ipv6_mtu - headers),
          .checksum_start = uint16_t(layer.transport),
          .checksum_offset = offsetof(SctpHeader, checksum)};
}

size_t sctp_bundle_size(Bytes chunks, size_t room) noexcept {
  size_t size = 0;
  bool is_authenticated = false;
  while (const auto chunk = read_at<ChunkHeader>(chunks, size)) {
    if (chunk->length < sizeof(ChunkHeader)) break;
    const size_t end = std::min(chunks.size(), size + (size_t{chunk->length} + 3) / 4 * 4);
    const bool authenticates = chunk->type == ChunkHeader::authentication;
    const bool is_full = end > room && !is_authenticated;
    if (size != 0 && (authenticates || is_full)) return size;
    is_authenticated |= authenticates;
    size = end;
  }
  return chunks.size();
}

}  // namespace ipoib
