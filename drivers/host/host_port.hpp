#pragma once

#include <memory>

#include "device/host_port.hpp"

namespace ipoib {

// Creates the kernel interface. Throws Error, also if one of that name exists.
std::unique_ptr<HostPort> make_host_port(const HostSettings& settings);

}  // namespace ipoib
