#pragma once

#include "device/host_port.hpp"

// For make_host_port().
namespace ipoib {

inline constexpr uint16_t smallest_host_buffer = 2048;

std::unique_ptr<HostPort> make_tap_port(const HostSettings& settings);

// Why virtio-user cannot serve, or nothing if it can.
std::string virtio_user_obstacle(const HostSettings& settings);
std::unique_ptr<HostPort> make_virtio_user_port(const HostSettings& settings);

}  // namespace ipoib
