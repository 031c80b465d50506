#pragma once

#include "net/claims.hpp"
#include "net/directory.hpp"
#include "net/pmd_queues.hpp"
#include "net/subscriptions.hpp"

namespace ipoib::net {

// What a port keeps from one start to the next.
struct PortState : Pinned {
  explicit PortState(const MacAddress& mac) : directory(shared.sources, mac) {
    shared.own_mac.store(word_of(mac));
  }

  PortShared shared;
  PmdQueues queues{shared};
  Subscriptions subscriptions;
  // The control thread's.
  Directory directory;
  Claims claims;
  Drops receive_drops;
};

}  // namespace ipoib::net
