#pragma once

#include <map>

#include "control/host/host_interface.hpp"
#include "linux/send_drops.hpp"

namespace ipoib {

// Counts what Linux drops because a TAP's queue is full, which no worker sees.
class HostOverruns {
 public:
  using Readings = std::map<int, kernel::SendDrops>;  // by ifindex

  // `drops` must outlive it.
  explicit HostOverruns(Drops& drops) : drops_(drops) {}

  void count(const HostInterfaces& hosts, Readings readings);

 private:
  Drops& drops_;
  Readings last_;
};

}  // namespace ipoib
