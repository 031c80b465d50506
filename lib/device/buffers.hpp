#pragma once

#include <rte_mbuf.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/handle.hpp"
#include "device/packet_mask.hpp"
#include "protocol/wire/bytes.hpp"
#include "protocol/wire/infiniband.hpp"

namespace ipoib {

using Pool = Handle<rte_mempool, rte_mempool_free>;

// Any datagram fits one buffer, GRH included.
inline constexpr uint16_t standard_buffer_bytes = largest_link_mtu + 128;
inline constexpr unsigned pool_cache_size = 256;

// DPDK's names are global, and a process may hold several engines.
std::string unique_name(std::string_view stem);

// Each of its buffers holds `bytes` after the headroom. Throws Error if memory is short.
Pool create_pool(unsigned count, uint16_t bytes, int socket, unsigned cache = pool_cache_size);

// Copies bytes onto the end of a packet, chaining buffers from `pool` as needed. On failure the
// packet is still the caller's to free.
bool append(rte_mbuf* packet, Bytes bytes, rte_mempool* pool) noexcept;

// Null if the pool runs out.
rte_mbuf* make_packet(Bytes bytes, rte_mempool* pool) noexcept;

// As rte_pktmbuf_free_bulk, but quicker for what a router mostly frees: plain buffers of one pool.
void free_packets(std::span<rte_mbuf*> packets) noexcept;

// Cuts a packet down to `length`, freeing the segments past it.
void truncate(rte_mbuf* packet, uint32_t length) noexcept;

inline uint8_t* data_of(const rte_mbuf* packet) noexcept {
  return static_cast<uint8_t*>(packet->buf_addr) + packet->data_off;
}

// All or none, with their fields as they were last freed. DPDK's own copies them one by one.
inline bool allocate_raw(rte_mempool* pool, rte_mbuf** buffers, unsigned count) noexcept {
  rte_mempool_cache* const cache = rte_mempool_default_cache(pool, rte_lcore_id());
  if (count != burst_capacity || cache == nullptr || cache->len < burst_capacity) {
    return rte_mempool_get_bulk(pool, reinterpret_cast<void**>(buffers), count) == 0;
  }
  std::memcpy(buffers, &cache->objs[cache->len -= burst_capacity], sizeof(PerPacket<rte_mbuf*>));
  return true;
}

// From an mbuf of the pool to its buffer, which can so be found without reading the mbuf.
inline uint32_t buffer_offset(rte_mempool* pool) noexcept {
  return sizeof(rte_mbuf) + rte_pktmbuf_priv_size(pool);
}

// The functions below read and write neighbouring fields as one word.
static_assert(offsetof(rte_mbuf, refcnt) == offsetof(rte_mbuf, data_off) + 2 &&
              offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, data_off) + 4 &&
              offsetof(rte_mbuf, port) == offsetof(rte_mbuf, data_off) + 6 &&
              offsetof(rte_mbuf, pkt_len) == offsetof(rte_mbuf, packet_type) + 4);

inline constexpr uint64_t borrowed_data = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;

// One buffer, and all its own.
inline bool is_sole_buffer(const rte_mbuf* packet) noexcept {
  return load<uint32_t>(&packet->refcnt) == 0x10001 && (packet->ol_flags & borrowed_data) == 0;
}

// Whether it is one buffer with one user, whose data starts where DPDK's drivers put it.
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

inline MutableBytes first_segment(const rte_mbuf* packet) noexcept {
  return {data_of(packet), packet->data_len};
}

}  // namespace ipoib
