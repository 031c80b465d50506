#pragma once

#include <cstdint>
#include <optional>

#include "linux/netlink.hpp"

namespace ipoib::kernel {

// One reading of what Linux has dropped on the way out of a link.
struct SendDrops {
  uint64_t packets = 0;
  uint32_t carrier_changes = 0;
  bool has_carrier = false;

  // Newer kernels add what they drop for want of a carrier, so 0 unless it had one throughout.
  uint64_t overruns_since(const SendDrops& before) const {
    const bool kept_carrier = has_carrier && carrier_changes == before.carrier_changes;
    return kept_carrier && packets > before.packets ? packets - before.packets : 0;
  }
};

// From an RTM_NEWLINK. Nothing if it has no statistics.
std::optional<SendDrops> parse_send_drops(const Message& message);

}  // namespace ipoib::kernel
