#pragma once

#include "control/link/pools.hpp"
#include "datapath/workers.hpp"

namespace ipoib {

// The control core has no send queues, so it puts packets on the workers' injection rings.
class Injector : Pinned {
 public:
  Injector(Workers& workers, const Pools& pools, const Tables& tables, Drops& drops)
      : workers_(workers), pools_(pools), tables_(tables), drops_(drops) {}

  // Drops the packet if the worker's ring is full. Another worker stands in for a stuck one.
  void inject(size_t worker, const Injection& injection);
  // Copies a frame that the control core built, such as ARP or ND, and injects it for `hop`.
  void send(size_t worker, InterfaceId interface, EtherType type, Bytes payload, NextHop hop);
  // The same for an IP packet, whose next hop the worker finds.
  void originate(InterfaceId interface, Bytes ip_packet, Injection::Action action);
  // Counts send() and originate().
  uint64_t frames_sent() const { return frames_sent_; }

 private:
  Workers& workers_;
  const Pools& pools_;
  const Tables& tables_;
  Drops& drops_;
  uint64_t frames_sent_ = 0;
};

}  // namespace ipoib
