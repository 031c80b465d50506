#pragma once

#include <optional>

#include "device/queue.hpp"
#include "offload/frame_layout.hpp"
#include "offload/offload.hpp"

namespace ipoib {

// GSO and checksum offload, which the kernel left to its device: turns an Ethernet frame with a
// VnetHeader into finished frames in mbufs, several if it is a super-packet of TCP, UDP or SCTP.
// That may be inside a tunnel.
class Gso : Pinned {
 public:
  // Holds the longest IP packet and its headers, with room to notice a longer one.
  using Buffer = std::array<uint8_t, 65536 + 128>;

  // Its drops are charged to `interface`.
  explicit Gso(QueueContext context, std::optional<InterfaceId> interface = {})
      : context_(context), interface_(interface) {}
  ~Gso() { rte_pktmbuf_free(buffers_); }

  bool is_empty() const noexcept { return length_ == 0; }

  // Takes a VnetHeader and its frame, or counts a drop. It may change the bytes, and reads them
  // until it is empty again.
  void begin(MutableBytes bytes) noexcept;
  void begin(const VnetHeader& request, MutableBytes frame) noexcept;
  // The same for a frame in mbufs, which it now owns. The first must hold all of the headers.
  // Only a super-packet is copied.
  void begin(const VnetHeader& request, rte_mbuf* frame) noexcept;

  // Puts the next frames in `out`, and returns how many.
  unsigned take(Burst out) noexcept;

 private:
  void plan(const VnetHeader& request, MutableBytes front, size_t length) noexcept;
  bool plan_segments() noexcept;
  size_t transport_header_size() const noexcept;
  Checksum constant_ip_sum(const IpLayer& layer) const noexcept;
  void sum_constant_fields() noexcept;
  void end() noexcept;
  Bytes read(size_t most) noexcept;
  size_t next_payload_size() const noexcept;
  rte_mbuf* make_segment(size_t payload_size) noexcept;
  void rewrite_headers(rte_mbuf* frame, size_t payload_size, Checksum payload) const noexcept;
  void rewrite_ip(uint8_t* frame, const IpLayer& layer, Checksum sum,
                  size_t payload_size) const noexcept;
  void rewrite_tunnel(uint8_t* frame, const IpLayer& outer, size_t payload_size,
                      Checksum payload) const noexcept;
  void rewrite_transport(uint8_t* header, size_t payload_size, Checksum payload) const noexcept;

  QueueContext context_;
  std::optional<InterfaceId> interface_;
  VnetHeader request_;
  rte_mbuf* buffers_ = nullptr;  // the frame, if it came in mbufs
  MutableBytes front_;           // all of the frame, or what its first mbuf holds
  size_t length_ = 0;
  size_t headers_size_ = 0;  // 0 if the frame stays whole
  size_t done_ = 0;          // bytes of payload
  size_t segments_done_ = 0;
  IpLayer layer_;  // the one that is segmented
  std::optional<IpLayer> tunnel_;
  // Of the fields that all segments have in common.
  Checksum tunnel_ip_sum_;
  Checksum ip_sum_;
  Checksum transport_sum_;
  // The payload yet to be read: these bytes, then those of the chain.
  Bytes unread_;
  const rte_mbuf* unread_chain_ = nullptr;
  size_t read_of_buffer_ = 0;
};

}  // namespace ipoib
