#pragma once

#include "datapath/workers.hpp"

namespace ipoib {

// Of all workers together.
struct TrafficTotal {
  uint64_t packets = 0;
  uint64_t bytes = 0;

  void add(const Traffic& traffic) {
    packets += traffic.packets.value();
    bytes += traffic.bytes.value();
  }
  TrafficTotal operator-(const TrafficTotal& earlier) const {
    return {packets - earlier.packets, bytes - earlier.bytes};
  }
};

inline TrafficTotal received_from(const Workers& workers, Exit side) {
  TrafficTotal total;
  for (size_t i = 0; i < workers.size(); ++i) total.add(workers[i].forwarder().received(side));
  return total;
}

inline TrafficTotal sent_to(const Workers& workers, Exit side) {
  TrafficTotal total;
  for (size_t i = 0; i < workers.size(); ++i) total.add(workers[i].egress().sent(side));
  return total;
}

}  // namespace ipoib
