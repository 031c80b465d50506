#pragma once

#include <map>

#include "base/background.hpp"
#include "base/rare_log.hpp"
#include "control/host/host_interface.hpp"
#include "linux/send_drops.hpp"

namespace ipoib {

// Counts what Linux drops because a TAP's queue is full, which no worker sees. Reading that takes
// RTNL, so a thread does it.
class HostOverruns : Pinned {
 public:
  using Hosts = std::map<int, HostInterface*>;  // by ifindex

  // `hosts` and `drops` must outlive it.
  HostOverruns(EventLoop& loop, const Hosts& hosts, Drops& drops)
      : hosts_(hosts), drops_(drops), background_(loop) {}

  void advance(Instant now);

 private:
  using Readings = std::map<int, kernel::SendDrops>;  // by ifindex

  void count(Readings readings);

  const Hosts& hosts_;
  Drops& drops_;
  Readings last_;
  Instant asked_{};
  RareLog failure_log_;
  kernel::Netlink netlink_;  // the thread's
  Background background_;
};

}  // namespace ipoib
