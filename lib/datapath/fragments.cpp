#include "datapath/fragments.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t longest_header = 60;

uint32_t payload_per_fragment(size_t header, uint16_t mtu) noexcept {
  return std::max<int>(mtu - int(header), 8) / 8 * 8;
}

// Makes the packet's header that of the part of its payload from `offset` on.
void label(rte_mbuf* fragment, uint32_t offset, bool is_last) noexcept {
  auto& header = *reinterpret_cast<Ipv4Header*>(data_of(fragment));
  header.total_length = fragment->pkt_len;
  header.fragment = (header.fragment + offset / 8) | (is_last ? 0 : Ipv4Header::more_fragments);
  header.checksum = 0;
  header.checksum = Checksum().add(first_segment(fragment).first(header.size())).finish();
}

// Null if the pool runs out.
rte_mbuf* copy_part(Bytes header, const rte_mbuf* from, size_t offset, size_t length,
                    rte_mempool* pool) noexcept {
  rte_mbuf* const copy = make_packet(header, pool);
  for (; copy != nullptr && length != 0; from = from->next) {
    const size_t skipped = std::min<size_t>(offset, from->data_len);
    const Bytes part =
        first_segment(from).subspan(skipped, std::min(length, from->data_len - skipped));
    if (!append(copy, part, pool)) {
      rte_pktmbuf_free(copy);
      return nullptr;
    }
    offset -= skipped;
    length -= part.size();
  }
  return copy;
}

}  // namespace

bool overruns_datagram(const rte_mbuf* packet) noexcept {
  const auto header = load<Ipv4Header>(data_of(packet));
  const size_t start = size_t{8} * (header.fragment & Ipv4Header::offset_mask);
  return sizeof(Ipv4Header) + start + (packet->pkt_len - header.size()) > UINT16_MAX;
}

size_t count_fragments(const rte_mbuf* packet, uint16_t mtu) noexcept {
  const size_t header = load<Ipv4Header>(data_of(packet)).size();
  return (packet->pkt_len - header - 1) / payload_per_fragment(header, mtu) + 1;
}

bool cut_into_fragments(rte_mbuf* packet, uint16_t mtu, rte_mempool* pool,
                        std::span<rte_mbuf*> fragments) noexcept {
  std::array<uint8_t, longest_header> room;
  const MutableBytes header(room.data(), load<Ipv4Header>(data_of(packet)).size());
  std::memcpy(header.data(), data_of(packet), header.size());
  blank_uncopied_options(header);

  const uint32_t payload = packet->pkt_len - header.size();
  const uint32_t step = payload_per_fragment(header.size(), mtu);
  size_t count = 1;
  for (uint32_t offset = step; offset < payload; offset += step) {
    rte_mbuf* const part =
        copy_part(header, packet, header.size() + offset, std::min(step, payload - offset), pool);
    if (part == nullptr) {
      rte_pktmbuf_free_bulk(fragments.data() + 1, count - 1);
      return false;
    }
    label(fragments[count++] = part, offset, offset + step >= payload);
  }
  truncate(packet, header.size() + std::min(step, payload));
  label(fragments[0] = packet, 0, step >= payload);
  return true;
}

}  // namespace ipoib
