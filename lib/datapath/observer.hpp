#pragma once

#include "datapath/journey.hpp"

namespace ipoib {

// One worker's share of the captures and traces that are running. There is none while none is.
class Observer : Pinned {
 public:
  enum class Direction : uint8_t { in, out };

  virtual ~Observer() = default;

  // Every packet that crosses a link.
  virtual void see(InterfaceId interface, Direction direction, rte_mbuf* packet) noexcept = 0;
  // Where to note this packet's journey, or null if it is not to be followed.
  virtual Journey* follow(rte_mbuf* packet, bool from_host) noexcept = 0;
  // The journey that follow() gave is complete.
  virtual void arrived() noexcept = 0;
};

}  // namespace ipoib
