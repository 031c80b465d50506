#pragma once

#include "datapath/egress.hpp"
#include "datapath/journey.hpp"

namespace ipoib {

// One worker's view of the rules.
class Screen : Pinned {
 public:
  virtual ~Screen() = default;

  // The packets are valid, of one IP version and from one interface, and each is bound for the exit
  // of the same index. Bit i of the result refuses packets[i], for reasons[i]. Nothing is freed.
  // A journey, if there is one, is that of the only packet.
  virtual uint32_t judge(Burst packets, const Exit* exits, Drop* reasons,
                         Journey* journey) noexcept = 0;
};

}  // namespace ipoib
