#pragma once

#include "host/host_port.hpp"
#include "linux/links.hpp"
#include "linux/tap.hpp"

namespace ipoib {

// A port on a new TAP, which is down and goes with it.
inline std::unique_ptr<HostPort> make_port_and_tap(const HostSettings& settings) {
  const FileDescriptor first_queue = kernel::create_tap(settings.name);
  std::unique_ptr<HostPort> port = make_host_port(settings);
  kernel::Links links;
  links.set_mac(int(port->ifindex()), settings.mac);
  links.set_mtu(int(port->ifindex()), settings.mtu);
  return port;
}

}  // namespace ipoib
