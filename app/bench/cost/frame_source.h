// The Ethernet generator. It is C, so that test/bench can put the very same code under l3fwd.
#pragma once

#include <rte_mbuf.h>
#include <string.h>

// An Ethernet header and 64 bytes.
#define FRAME_START_BYTES 78

struct frame_source {
  const uint8_t* frames;  // played in a cycle
  uint32_t count;
  uint32_t next;
  uint16_t stored_bytes;  // of each frame: the rest of its buffer is left as it is
  uint16_t frame_bytes;
  uint32_t packet_type;
};

// Fills all of `packets`, or none if the pool is short.
static inline uint16_t generate_frames(struct frame_source* source, struct rte_mempool* pool,
                                       struct rte_mbuf** packets, uint16_t wanted) {
  if (rte_pktmbuf_alloc_bulk(pool, packets, wanted) != 0) return 0;
  struct frame_source at = *source;
  for (uint16_t i = 0; i < wanted; ++i) {
    struct rte_mbuf* packet = packets[i];
    uint8_t* data = rte_pktmbuf_mtod(packet, uint8_t*);
    const uint8_t* frame = at.frames + (size_t)at.next * at.stored_bytes;
    packet->data_len = at.frame_bytes;
    packet->pkt_len = at.frame_bytes;
    packet->packet_type = at.packet_type;
    if (likely(at.stored_bytes == FRAME_START_BYTES)) {
      memcpy(data, frame, FRAME_START_BYTES);
    } else {
      memcpy(data, frame, at.stored_bytes);
    }
    if (++at.next == at.count) at.next = 0;
  }
  source->next = at.next;
  return wanted;
}
