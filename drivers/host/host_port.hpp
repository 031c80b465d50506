#pragma once

#include <memory>

#include "device/host_port.hpp"

namespace ipoib {

// What the port would need, on whichever path it takes. Throws Error if it could not be made.
HostBuffers plan_host_port(const HostSettings& settings);
// Attaches to the TAP of that name. Throws Error.
std::unique_ptr<HostPort> make_host_port(const HostSettings& settings);

}  // namespace ipoib
