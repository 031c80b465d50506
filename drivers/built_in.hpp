#pragma once

#include "device/drivers.hpp"
#include "host/host_port.hpp"

namespace ipoib {

// Every driver of this build. The adapters must outlive whatever is made with them.
Drivers built_in_drivers(hca::Provider& adapters);

// Some of its members.
void require_built_in_support(const config::Config& config);
std::unique_ptr<EthernetPort> make_ethernet_port(const EthernetSettings& settings);
void check_ethernet(std::span<const EthernetSettings> wanted,
                    std::span<const EthernetSettings> running);
void release_abandoned_devices();

}  // namespace ipoib
