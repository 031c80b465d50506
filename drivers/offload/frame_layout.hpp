#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "protocol/wire/bytes.hpp"

// Finds the headers that an offload concerns. A VnetHeader gives only the innermost transport
// header, and says nothing of a tunnel around it. Offsets are from the Ethernet header.
namespace ipoib {

// Those of a super-packet must fit the first buffer of each segment.
inline constexpr size_t longest_offloaded_headers = 512;

// An IP header, and the one that follows its options or extension headers.
struct IpLayer {
  size_t ip = 0;
  size_t transport = 0;
  uint8_t protocol = 0;
};

// These take the start of a frame, and its whole length. They find no fragment, and no packet that
// ends elsewhere than the frame does.
std::optional<IpLayer> find_outer_layer(Bytes front, size_t length) noexcept;
// Within IPIP, GRE or any UDP tunnel.
std::optional<IpLayer> find_inner_layer(Bytes front, size_t length, const IpLayer& outer) noexcept;

}  // namespace ipoib
