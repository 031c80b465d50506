#include "built_in.hpp"

#include <rte_config.h>

#include <algorithm>

#include "base/error.hpp"
#include "ethernet/check.hpp"
#include "ethernet/framed_port.hpp"
#include "infiniband/queue.hpp"
#include "xdp/xdp.hpp"

namespace ipoib {

void require_built_in_support(const config::Config& config) {
  for (const config::EthernetInterface& interface : config.ethernet) {
    if (interface.share) require_xdp(interface.name);
  }
  const auto has_host_port = [](const auto& ethernet) { return ethernet.host && !ethernet.share; };
  const auto hosts = std::ranges::count_if(config.infiniband, &config::Interface::host) +
                     std::ranges::count_if(config.ethernet, has_host_port);
  if (config.engine.host_path == config::HostPath::virtio_user && hosts > RTE_MAX_ETHPORTS) {
    throw Error(
        "virtio-user takes a DPDK port for each of the {} host interfaces, but DPDK has {}: remove "
        "host_path",
        hosts, RTE_MAX_ETHPORTS);
  }
}

std::unique_ptr<EthernetPort> make_ethernet_port(const EthernetSettings& settings) {
  return make_framed_port(settings, settings.share ? make_xdp_device : make_own_device);
}

void check_ethernet(std::span<const EthernetSettings> wanted,
                    std::span<const EthernetSettings> running) {
  check_devices(wanted, running, check_xdp_device);
}

void release_abandoned_devices() { restore_abandoned_interfaces(); }

Drivers built_in_drivers(hca::Provider& adapters) {
  return {infiniband_driver(adapters),
          require_built_in_support,
          make_ethernet_port,
          plan_host_port,
          make_host_port,
          check_ethernet,
          release_abandoned_devices};
}

}  // namespace ipoib
