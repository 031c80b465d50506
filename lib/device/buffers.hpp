#pragma once

#include <rte_mbuf.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/handle.hpp"
#include "device/mbuf_layout.hpp"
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

struct PoolShape {
  unsigned count;
  uint16_t bytes;
  int socket;
  unsigned cache;

  bool operator==(const PoolShape&) const = default;
};

// With no buffers, but a ring that can take `count`. Throws Error if memory is short.
Pool create_empty_pool(const PoolShape& shape);

// The free buffers that are in no lcore's cache. Unlike rte_mempool_avail_count(), it never counts
// one twice while an lcore flushes its cache.
inline unsigned uncached_count(const rte_mempool* pool) {
  return rte_mempool_get_ops(pool->ops_index)->get_count(pool);
}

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

inline MutableBytes first_segment(const rte_mbuf* packet) noexcept {
  return {data_of(packet), packet->data_len};
}

}  // namespace ipoib
