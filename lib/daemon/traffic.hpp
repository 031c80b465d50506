#pragma once

#include "datapath/crew.hpp"

namespace ipoib {

// Of all workers together.
struct TrafficTotal {
  uint64_t packets = 0;
  uint64_t bytes = 0;

  void add(const Traffic& traffic) {
    packets += traffic.packets.value();
    bytes += traffic.bytes.value();
  }
};

inline TrafficTotal received_from(const Crew& crew, Exit side) {
  TrafficTotal total;
  for (size_t i = 0; i < crew.size(); ++i) total.add(crew[i].forwarder().received(side));
  return total;
}

inline TrafficTotal sent_to(const Crew& crew, Exit side) {
  TrafficTotal total;
  for (size_t i = 0; i < crew.size(); ++i) total.add(crew[i].egress().sent(side));
  return total;
}

}  // namespace ipoib
