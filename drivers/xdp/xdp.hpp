#pragma once

#include <string_view>

#include "ethernet/device.hpp"

// All throw Error. In a build without XDP they always do, and say so.
namespace ipoib {

void require_xdp(std::string_view interface);
// A SharedDeviceCheck.
void check_xdp_device(const std::string& device, bool is_ours);
std::unique_ptr<EthernetDevice> make_xdp_device(const EthernetSettings& settings);

}  // namespace ipoib
