#pragma once

#include "device/queue.hpp"
#include "offload/offload.hpp"

namespace ipoib {

// Packets that the host can take in one write.
struct Run {
  static constexpr size_t longest_headers = 100;  // IPv6, and TCP with every option

  // One packet goes as it is, for the kernel to verify. Several are TCP segments that we have
  // verified: `headers` stands for all of theirs, and the payload of each follows it.
  std::array<rte_mbuf*, burst_size> packets;
  unsigned count = 0;
  VnetHeader request;  // its offsets allow for an Ethernet header
  std::array<uint8_t, longest_headers> headers;
  size_t headers_size = 0;
};

// GRO: splits a burst of IP packets into runs, keeping each flow in order.
// It changes no packet.
class Gro {
 public:
  explicit Gro(Burst packets) noexcept;

  // False once every packet has been in a run.
  bool next(Run& run) noexcept;

 private:
  // A whole TCP segment in one buffer, with no IP options or extension headers.
  struct Segment {
    Bytes packet;  // empty for anything else
    uint8_t tcp_start = 0;
    uint8_t payload_start = 0;
    uint8_t successor = 0;  // the next in the burst whose ports hash alike, or 0

    bool read(const rte_mbuf* mbuf) noexcept;
    bool is_ipv4() const noexcept;
    size_t payload_size() const noexcept { return packet.size() - payload_start; }
    uint8_t flags() const noexcept;
    bool is_plain_data() const noexcept;
    bool shares_flow(const Segment& other) const noexcept;
    bool follows(const Segment& previous) const noexcept;
    bool is_intact(const uint8_t* next) const noexcept;  // it prefetches `next`
  };

  void extend(Run& run, size_t first) noexcept;
  size_t count_intact(std::span<const uint8_t> members) const noexcept;
  static void merge_headers(Run& run, const Segment& head, const Segment& tail,
                            size_t length) noexcept;

  Burst packets_;
  std::array<Segment, burst_size> segments_;
  std::array<bool, burst_size> taken_{};
  size_t cursor_ = 0;
};

}  // namespace ipoib
