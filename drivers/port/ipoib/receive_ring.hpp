#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "hca/hca.hpp"
#include "port/ipoib/memory_keys.hpp"
#include "port/queue.hpp"

namespace ipoib {

// Where a received IP header lands in its buffer: 16 bytes into a cache line, so that a small
// packet shares that one line with the Ethernet header that it is about to get.
inline constexpr uint16_t received_ip_offset = RTE_PKTMBUF_HEADROOM + 16;

// An SRQ that is always full: every entry that completes is posted again at once, with new buffers
// or, if there are none, with its old ones.
class ReceiveRing : Pinned {
 public:
  static constexpr uint32_t max_segments = 16;

  struct Shape {
    uint32_t depth;
    uint32_t segments;  // buffers for each entry
    uint16_t offset;    // from the start of a buffer
    uint32_t segment_bytes;
    uint64_t id_tag;  // added to work request IDs, to tell rings on one CQ apart
    // For single buffers that are shorter than a message can be. The rest of such a message goes to
    // one buffer that all entries share: with nowhere to put it, the HCA would stop the QP.
    uint32_t spill_bytes = 0;
  };

  ReceiveRing(hca::Hca& hca, ibv_pd& domain, const Shape& shape, rte_mempool* pool,
              MemoryKeys keys);
  // Its QPs must be gone.
  ~ReceiveRing();

  ibv_srq& verbs() const noexcept { return *srq_; }
  const Shape& shape() const noexcept { return shape_; }

  // The buffers of the entry that a work request ID names. The caller may replace them.
  rte_mbuf** buffers(uint64_t id) noexcept {
    return &buffers_[size_t{uint32_t(id)} * shape_.segments];
  }
  // Computed, so that posting a buffer does not pull its mbuf into the cache.
  uint8_t* start_of(rte_mbuf* buffer) const noexcept {
    return reinterpret_cast<uint8_t*>(buffer) + data_offset_;
  }
  size_t data_offset() const noexcept { return data_offset_; }

  // Makes an entry the `index`th of the next post().
  void stage(unsigned index, uint64_t id) noexcept;
  // For a ring of single buffers: stages the entries that have completed, each with a new buffer.
  void stage_singles(std::span<const ibv_wc> completions, rte_mbuf* const* fresh) noexcept;
  // False if the device refuses, which only a new SRQ mends.
  bool post(unsigned count) noexcept;

 private:
  uint32_t segments_posted() const noexcept {
    return shape_.segments + (shape_.spill_bytes != 0 ? 1 : 0);
  }
  void describe(ibv_sge& segment, rte_mbuf* buffer) noexcept {
    segment.addr = reinterpret_cast<uintptr_t>(start_of(buffer));
    segment.lkey = keys_.key_for(segment.addr);
  }

  Shape shape_;
  rte_mempool* pool_;
  MemoryKeys keys_;
  uint32_t data_offset_;
  hca::Owned<ibv_srq> srq_;
  std::vector<rte_mbuf*> buffers_;  // the last is for spills, if there is one
  std::array<ibv_recv_wr, burst_size> requests_{};
  std::vector<ibv_sge> segments_;
};

}  // namespace ipoib
