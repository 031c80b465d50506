#pragma once

#include "device/ethernet_port.hpp"

// What is done about devices while no port has them.
namespace ipoib {

// Throws Error if no device could take these.
void check_settings(const EthernetSettings& settings);

// `is_ours`: a running port holds the device, and would give it up.
using SharedDeviceCheck = void(const std::string& device, bool is_ours);
// See Drivers::check_ethernet.
void check_devices(std::span<const EthernetSettings> wanted,
                   std::span<const EthernetSettings> running, SharedDeviceCheck* check_shared);

// See Drivers::release_abandoned_devices.
void restore_abandoned_interfaces();

}  // namespace ipoib
