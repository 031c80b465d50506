#pragma once

#include <rte_mbuf.h>

#include <bit>
#include <cstddef>
#include <cstring>

#include "device/packet_mask.hpp"
#include "protocol/wire/bytes.hpp"

// All that we assume of how DPDK lays out an mbuf and a pool's cache. It lets the fast path find a
// buffer without reading its mbuf, and read or write neighbouring fields as one word.
namespace ipoib {

static_assert(std::endian::native == std::endian::little);
static_assert(offsetof(rte_mbuf, data_off) == offsetof(rte_mbuf, rearm_data) &&
              offsetof(rte_mbuf, refcnt) == offsetof(rte_mbuf, rearm_data) + 2 &&
              offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, rearm_data) + 4 &&
              offsetof(rte_mbuf, port) == offsetof(rte_mbuf, rearm_data) + 6 &&
              offsetof(rte_mbuf, ol_flags) == offsetof(rte_mbuf, rearm_data) + 8);
static_assert(offsetof(rte_mbuf, packet_type) == offsetof(rte_mbuf, rx_descriptor_fields1) &&
              offsetof(rte_mbuf, pkt_len) == offsetof(rte_mbuf, rx_descriptor_fields1) + 4 &&
              offsetof(rte_mbuf, data_len) == offsetof(rte_mbuf, rx_descriptor_fields1) + 8 &&
              offsetof(rte_mbuf, vlan_tci) == offsetof(rte_mbuf, rx_descriptor_fields1) + 10 &&
              offsetof(rte_mbuf, hash) == offsetof(rte_mbuf, rx_descriptor_fields1) + 12);
static_assert(sizeof(rte_mempool_cache::objs[0]) == sizeof(void*));

// As rte_mempool_get_bulk(): all or none, with fields not reset. It takes a full burst from the
// cache with one memcpy, where DPDK copies the pointers one by one.
inline bool allocate_raw(rte_mempool* pool, rte_mbuf** buffers, unsigned count) noexcept {
  rte_mempool_cache* const cache = rte_mempool_default_cache(pool, rte_lcore_id());
  if (count != burst_capacity || cache == nullptr || cache->len < burst_capacity) {
    return rte_mempool_get_bulk(pool, reinterpret_cast<void**>(buffers), count) == 0;
  }
  std::memcpy(buffers, &cache->objs[cache->len -= burst_capacity], sizeof(PerPacket<rte_mbuf*>));
  return true;
}

// The distance from an mbuf of the pool to its buffer, which saves reading `buf_addr`.
inline uint32_t buffer_offset(rte_mempool* pool) noexcept {
  return sizeof(rte_mbuf) + rte_pktmbuf_priv_size(pool);
}

// An address in a direct mbuf's buffer, `offset` bytes from the mbuf itself.
inline uint8_t* beyond_mbuf(rte_mbuf* mbuf, size_t offset) noexcept {
  return reinterpret_cast<uint8_t*>(mbuf) + offset;
}

// 16 bytes: `data_off`, `refcnt`, `nb_segs`, `port` and `ol_flags`.
inline void* rearm_and_flags(rte_mbuf* mbuf) noexcept { return &mbuf->rearm_data; }
// `packet_type`, `pkt_len`, `data_len`, `vlan_tci` and the RSS hash.
inline void* receive_fields(rte_mbuf* mbuf) noexcept { return &mbuf->rx_descriptor_fields1; }

inline constexpr uint64_t borrowed_data = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;

// One segment, with a refcnt of 1, and neither indirect nor external.
inline bool is_sole_buffer(const rte_mbuf* packet) noexcept {
  return load<uint32_t>(&packet->refcnt) == 0x10001 && (packet->ol_flags & borrowed_data) == 0;
}

// One segment, with a refcnt of 1 and the default headroom.
inline bool is_as_allocated(const rte_mbuf* packet) noexcept {
  return load<uint64_t>(&packet->rearm_data) << 16 ==
         (RTE_PKTMBUF_HEADROOM | uint64_t{0x10001} << 16) << 16;
}

// For sending: leaves `packet_type` as it was. The data is at `start`, and `offset` is the pool's
// buffer_offset().
inline void describe_frame(rte_mbuf* frame, const uint8_t* start, size_t offset,
                           uint32_t length) noexcept {
  store(&frame->rearm_data, reinterpret_cast<uintptr_t>(start) +
                                ((uint64_t{0x10001} << 16) - offset) -
                                reinterpret_cast<uintptr_t>(frame));
  frame->ol_flags = 0;
  frame->pkt_len = length;
  frame->data_len = length;
}

// Makes a packet of one buffer, whatever its mbuf said before.
inline void describe(rte_mbuf* packet, uint16_t offset, uint32_t length, uint16_t port,
                     uint32_t type) noexcept {
  store(&packet->rearm_data, offset | uint64_t{0x10001} << 16 | uint64_t{port} << 48);
  packet->ol_flags = 0;
  store(&packet->rx_descriptor_fields1, type | uint64_t{length} << 32);
  packet->data_len = length;
}

}  // namespace ipoib
