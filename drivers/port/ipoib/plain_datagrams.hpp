#pragma once

#include <span>

#include "port/ipoib/receive_ring.hpp"
#include "port/ipoib/sightings.hpp"
#include "wire/infiniband.hpp"

// The short way from completions to mbufs, for the datagrams that need no thought.
namespace ipoib {

inline constexpr uint32_t datagram_overhead = grh_size + sizeof(IpoibHeader);

// Readies an mbuf that came raw from its pool. `origin` goes in the bytes after data_len.
inline void describe_received(rte_mbuf* buffer, uint16_t offset, uint32_t length, uint16_t port,
                              uint32_t type, uint64_t origin = 0) noexcept {
  // data_off, refcnt, nb_segs and port, then ol_flags.
  store(&buffer->rearm_data,
        std::array<uint64_t, 2>{offset | uint64_t{0x10001} << 16 | uint64_t{port} << 48, 0});
  // packet_type and pkt_len.
  store(&buffer->rx_descriptor_fields1, type | uint64_t{length} << 32);
  store(&buffer->data_len, length | origin);
}

inline bool is_multicast(const uint8_t* grh, const ibv_wc& completion) noexcept {
  if ((completion.wc_flags & IBV_WC_GRH) == 0) [[likely]]
    return false;
  return grh[grh_destination_offset] == 0xff;
}

// Completions, of which the first is of a UD QP.
struct PlainDatagrams {
  // Offers that QP's good unicast IP packets to `ready`, up to the first completion that is
  // anything else or comes from a new LID, or until it declines one. Returns how many it took.
  // With no calls in it, the loop stays in registers.
  template <typename Ready>
  size_t take_each(rte_mbuf** packets, uint32_t longest, Ready ready) const noexcept {
    // In locals, because the stores below could otherwise alias them.
    const uint32_t qpn = completions[0].qp_num;
    rte_mbuf* const* const buffers = ring.buffers(0);
    const size_t offset = ring.data_offset();
    const Sightings& seen = sightings;
    rte_mbuf** next = packets;
    for (const ibv_wc& completion : completions) {
      const uint32_t length = completion.byte_len - datagram_overhead;
      if (completion.qp_num != qpn || completion.status != IBV_WC_SUCCESS ||
          length - 1 >= longest || seen.is_new(completion.slid)) [[unlikely]] {
        break;
      }
      rte_mbuf* packet = buffers[completion.wr_id];
      uint8_t* grh = reinterpret_cast<uint8_t*>(packet) + offset;
      if (is_multicast(grh, completion)) [[unlikely]]
        break;
      const MutableBytes ip(grh + datagram_overhead, length);
      const auto type = EtherType{__builtin_bswap16(load<uint16_t>(grh + grh_size))};
      // Two calls, so that each is made of constants.
      if (type == EtherType::ipv4) [[likely]] {
        if (!ready(packet, ip, kind_ipv4, completion)) [[unlikely]]
          break;
      } else if (type != EtherType::ipv6 || !ready(packet, ip, kind_ipv6, completion)) {
        break;
      }
      *next++ = packet;
    }
    return next - packets;
  }

  // From the start of a buffer.
  uint16_t ip_offset() const noexcept { return ring.shape().offset + datagram_overhead; }
  uint32_t capacity() const noexcept { return ring.shape().segment_bytes - datagram_overhead; }

  std::span<const ibv_wc> completions;
  InterfaceId interface;
  ReceiveRing& ring;
  const Sightings& sightings;
};

// Readies plain datagrams in its own way, while they are in hand, to save a second pass over them.
class PlainTaker {
 public:
  // By PlainDatagrams::take_each().
  virtual size_t take(const PlainDatagrams& datagrams, rte_mbuf** packets) noexcept = 0;

 protected:
  ~PlainTaker() = default;
};

}  // namespace ipoib
