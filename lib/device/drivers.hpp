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
  std::unique_ptr<HostPort> (*make_host_port)(const HostSettings& settings);
};

}  // namespace ipoib
