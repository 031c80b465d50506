#pragma once

#include "port/host/offload.hpp"
#include "port/queue.hpp"

namespace ipoib {

// Does what the kernel left to its device: turns an Ethernet frame with a VnetHeader into finished
// frames in mbufs, several if it is a TCP or UDP super-packet. It holds no mbuf between calls.
class Segmenter {
 public:
  // Holds the longest IP packet and its headers, with room to notice a longer one.
  using Buffer = std::array<uint8_t, 65536 + 128>;

  explicit Segmenter(QueueContext context) : context_(context) {}

  bool is_empty() const noexcept { return frame_.empty(); }

  // Takes a VnetHeader and its frame, or counts a drop. It may change the bytes, and reads them
  // until it is empty again.
  void begin(MutableBytes bytes) noexcept;

  // Puts the next frames in `out`, and returns how many.
  unsigned take(Burst out) noexcept;

 private:
  bool finish_checksum() noexcept;
  bool plan_segments() noexcept;
  rte_mbuf* make_segment(Bytes payload) const noexcept;
  void rewrite(uint8_t* headers, Bytes payload) const noexcept;

  QueueContext context_;
  VnetHeader request_;
  MutableBytes frame_;
  size_t headers_size_ = 0;  // 0 if the frame stays whole
  size_t done_ = 0;          // bytes of payload
  Checksum pseudo_header_;   // less its length
};

}  // namespace ipoib
