#pragma once

#include "port/queue.hpp"

namespace ipoib {

// An application's own step for packets that arrive on links. It comes before routes and rules,
// which so see the packet as it leaves it.
class Stage : Pinned {
 public:
  virtual ~Stage() = default;

  // Each packet has a valid IP header and no padding, and is not neighbour discovery. It may be
  // changed in place. Bit i of the result drops packets[i].
  virtual uint32_t process(unsigned worker, Burst packets) noexcept = 0;
};

}  // namespace ipoib
