#pragma once

#include <vector>

#include "device/buffers.hpp"
#include "device/queue.hpp"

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

inline std::vector<rte_mbuf*> mbufs_of(const PacketBurst& burst) {
  std::vector<rte_mbuf*> packets(burst.count);
  for (size_t i = 0; i < burst.count; ++i) packets[i] = burst.mbuf(i);
  return packets;
}

// As a port marks what it has received in one buffer.
inline PacketBurst::Entry as_plain(PacketBurst::Entry entry) {
  entry.kind |= kind_plain;
  entry.pool = entry.mbuf->pool;
  return entry;
}

inline PacketBurst burst_of(const std::vector<rte_mbuf*>& packets, InterfaceId out, NextHop hop) {
  PacketBurst burst;
  for (rte_mbuf* packet : packets) burst.add(PacketBurst::Entry::of(packet, out, hop));
  return burst;
}

inline std::vector<rte_mbuf*> receive_from(Queue& queue) {
  PacketBurst burst;
  queue.receive(burst);
  return mbufs_of(burst);
}

// Returns how many were sent.
inline unsigned send_on(Queue& queue, const std::vector<rte_mbuf*>& packets, InterfaceId out,
                        NextHop hop) {
  PacketBurst burst = burst_of(packets, out, hop);
  return burst.count == 0 ? 0 : std::popcount(queue.send(burst));
}

}  // namespace ipoib
