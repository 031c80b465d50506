#pragma once

#include "datapath/feature.hpp"

namespace ipoib {

// One worker's hook for captures and traces. It is installed only while one is running.
class Tap : public Feature {
 public:
  enum class Direction : uint8_t { in, out };

  // It sees all that arrives, chosen or not.
  PacketMask apply(PacketBurst& burst, PacketMask /*chosen*/, Outcome& /*outcome*/) noexcept final {
    for (size_t i = 0; i < burst.count; ++i) see(burst.ins[i], Direction::in, burst.mbuf(i));
    return 0;
  }

  // Every packet that crosses a link.
  virtual void see(InterfaceId interface, Direction direction, rte_mbuf* packet) noexcept = 0;
  // Where to note this packet's trace, or null if it is not to be followed.
  virtual TraceRecord* follow(rte_mbuf* packet, bool from_host) noexcept = 0;
  // The trace that follow() gave is complete.
  virtual void arrived() noexcept = 0;
};

}  // namespace ipoib
