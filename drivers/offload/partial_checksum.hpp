#pragma once

#include <rte_mbuf.h>

#include "offload/offload.hpp"

// Linux's CHECKSUM_PARTIAL: a frame whose transport checksum was left to the device.
namespace ipoib {

// To UDP, 0 means no checksum. To other protocols, 0 and 0xffff are equal.
inline Be16 never_zero(Be16 checksum) noexcept { return checksum == 0 ? Be16(0xffff) : checksum; }

// The frame is `front`, and then any buffers. False if the field is not within `front`.
bool finish_checksum(const VnetHeader& request, MutableBytes front, const rte_mbuf* rest) noexcept;

// For a frame that came with no VnetHeader. It knows a partial checksum by its value: the sum of
// the pseudo-header, or for SCTP zero. A right checksum that has this value stays as it is.
void finish_checksum_if_partial(MutableBytes frame) noexcept;

}  // namespace ipoib
