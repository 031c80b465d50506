#pragma once

#include "config/config.hpp"
#include "device/ethernet_port.hpp"
#include "device/host_port.hpp"
#include "device/infiniband/ipoib_queue.hpp"

namespace ipoib {

// The factories by which lib/ reaches drivers/ without including it. A program passes them to the
// engine. They throw Error.
struct Drivers {
  InfinibandDriver infiniband;
  // Refuses a file that needs a driver that this build lacks.
  void (*require_support)(const config::Config& config);
  std::unique_ptr<EthernetPort> (*make_ethernet_port)(const EthernetSettings& settings);
  HostBuffers (*plan_host_port)(const HostSettings& settings);
  std::unique_ptr<HostPort> (*make_host_port)(const HostSettings& settings);

  // Both wait for RTNL, and may run on any thread.
  // Refuses, changing nothing, what making the `wanted` ports would be refused for once the
  // `running` ones have made way. A running port that is wanted as it is passes, even while its
  // device is away.
  void (*check_ethernet)(std::span<const EthernetSettings> wanted,
                         std::span<const EthernetSettings> running);
  // Restores the kernel interfaces that a dead process had changed, and that none holds now.
  void (*release_abandoned_devices)();
};

}  // namespace ipoib
