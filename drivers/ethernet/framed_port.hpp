#pragma once

#include <memory>

#include "ethernet/device.hpp"

namespace ipoib {

// A device that is not shared with the kernel. Throws Error.
std::unique_ptr<EthernetDevice> make_own_device(const EthernetSettings& settings);

// A port whose device moves raw frames, and whose Framer deals with their headers.
std::unique_ptr<EthernetPort> make_framed_port(const EthernetSettings& settings,
                                               EthernetDevice::Factory* make_device);

}  // namespace ipoib
