#pragma once

#include <optional>
#include <vector>

#include "wire/checksum.hpp"
#include "wire/ip.hpp"

// Test traffic is UDP to the echo port, as in RFC 2544 appendix C. Each flow has its source port.
namespace ipoib::bench {

inline constexpr uint16_t echo_port = 7;
inline constexpr uint16_t first_flow_port = 49152;
inline constexpr unsigned max_flows = 65536 - first_flow_port;

// Starts the payload. Only the process that wrote it reads it, so it is in host order.
struct Stamp {
  int64_t nanoseconds;
  uint32_t sequence;
  uint16_t flow;
  uint16_t trial;
};

// A frame size is that of the Ethernet frame which would carry the packet, with its FCS.
inline constexpr unsigned frame_overhead = sizeof(EthernetHeader) + 4;
inline constexpr unsigned largest_frame = 65520 + frame_overhead;

constexpr size_t head_size(Family family) {
  return ip_header_size(family) + sizeof(UdpHeader) + sizeof(Stamp);
}
constexpr unsigned smallest_frame(Family family) {
  return std::max<unsigned>(64, head_size(family) + frame_overhead);
}

// The packets of one trial in one direction: all alike, but for the stamp and the source port.
class TestPacket {
 public:
  TestPacket(const IpAddress& source, const IpAddress& destination, unsigned frame_size,
             uint16_t trial);

  Family family() const noexcept { return family_; }
  uint16_t trial() const noexcept { return trial_; }
  Bytes bytes() const noexcept { return bytes_; }

  // Completes a copy of bytes().
  void stamp(uint8_t* copy, const Stamp& stamp) const noexcept;

  // These take the start of a packet as it arrived, reflected or not.
  // Nothing if it is not of this trial.
  std::optional<Stamp> read_stamp(Bytes start) const noexcept;
  bool has_intact_head(Bytes start) const noexcept;
  // Of any piece, which lies `offset` bytes into its packet.
  bool has_intact_fill(Bytes piece, size_t offset) const noexcept;

 private:
  Family family_;
  uint16_t trial_;
  std::vector<uint8_t> bytes_;
  Checksum constant_sum_;  // the pseudo-header and the fill
};

// Turns a test packet round, in place. False for any other packet, or one already turned.
bool reflect(MutableBytes start) noexcept;

// The MTU in an ICMP "too big" error.
std::optional<uint32_t> reported_mtu(Bytes start) noexcept;

}  // namespace ipoib::bench
