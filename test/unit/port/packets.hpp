#pragma once

#include <vector>

#include "port/buffers.hpp"
#include "port/queue.hpp"

namespace ipoib {

using ByteVector = std::vector<uint8_t>;

inline ByteVector operator+(ByteVector front, Bytes back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline ByteVector pattern(size_t size, size_t start = 0) {
  ByteVector bytes(size);
  for (uint8_t& byte : bytes) byte = uint8_t(++start * 2654435761U >> 13);
  return bytes;
}

inline ByteVector contents_of(const rte_mbuf* packet) {
  ByteVector bytes;
  for (; packet != nullptr; packet = packet->next) bytes = std::move(bytes) + first_segment(packet);
  return bytes;
}

// Frees the packet.
inline ByteVector consume(rte_mbuf* packet) {
  ByteVector bytes = contents_of(packet);
  rte_pktmbuf_free(packet);
  return bytes;
}

inline rte_mbuf* packet_of(Bytes bytes, uint32_t kind, rte_mempool* pool) {
  rte_mbuf* packet = make_packet(bytes, pool);
  packet->packet_type = kind;
  return packet;
}

}  // namespace ipoib
