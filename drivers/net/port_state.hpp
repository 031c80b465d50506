#pragma once

#include "net/claims.hpp"
#include "net/directory.hpp"
#include "net/lanes.hpp"
#include "net/subscriptions.hpp"

namespace ipoib::net {

// What a port keeps from one start to the next.
struct PortState : Pinned {
  explicit PortState(const MacAddress& mac) : directory(station.sources, mac) {
    station.own_mac.store(word_of(mac));
  }

  Station station;
  Lanes lanes{station};
  Subscriptions subscriptions;
  // The control thread's.
  Directory directory;
  Claims claims;
  Drops receive_drops;
};

}  // namespace ipoib::net
