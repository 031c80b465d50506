#include "port/buffers.hpp"

#include <rte_errno.h>

#include <algorithm>
#include <atomic>

#include "base/error.hpp"

namespace ipoib {

std::string unique_name(std::string_view stem) {
  static std::atomic<unsigned> serial;
  return fmt::format("{}{}", stem, serial++);
}

Pool create_pool(unsigned count, uint16_t bytes, int socket, unsigned cache) {
  Pool pool(rte_pktmbuf_pool_create(unique_name("ipoib_pool").c_str(), count, cache, 0,
                                    RTE_PKTMBUF_HEADROOM + bytes, socket));
  if (!pool) {
    const size_t megabytes = (size_t{count} * (bytes + 3 * RTE_PKTMBUF_HEADROOM) >> 20) + 1;
    throw Error(
        "too little memory for {} packet buffers, at least {} MB ({}): reserve more hugepages, "
        "raise -m, or run fewer lcores",
        count, megabytes, rte_strerror(rte_errno));
  }
  return pool;
}

bool append(rte_mbuf* packet, Bytes bytes, rte_mempool* pool) noexcept {
  rte_mbuf* last = rte_pktmbuf_lastseg(packet);
  while (!bytes.empty()) {
    if (rte_pktmbuf_tailroom(last) == 0) {
      last->next = rte_pktmbuf_alloc(pool);
      if (last->next == nullptr) return false;
      last = last->next;
      ++packet->nb_segs;
    }
    const size_t part = std::min<size_t>(bytes.size(), rte_pktmbuf_tailroom(last));
    std::memcpy(data_of(last) + last->data_len, bytes.data(), part);
    last->data_len += part;
    packet->pkt_len += part;
    bytes = bytes.subspan(part);
  }
  return true;
}

rte_mbuf* make_packet(Bytes bytes, rte_mempool* pool) noexcept {
  rte_mbuf* packet = rte_pktmbuf_alloc(pool);
  if (packet == nullptr || append(packet, bytes, pool)) return packet;
  rte_pktmbuf_free(packet);
  return nullptr;
}

void truncate(rte_mbuf* packet, uint32_t length) noexcept {
  packet->pkt_len = length;
  packet->nb_segs = 1;
  rte_mbuf* last = packet;
  for (; length > last->data_len; last = last->next) {
    length -= last->data_len;
    ++packet->nb_segs;
  }
  last->data_len = length;
  rte_pktmbuf_free(std::exchange(last->next, nullptr));
}

}  // namespace ipoib
