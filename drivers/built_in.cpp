#include "built_in.hpp"

#include "ethernet/check.hpp"
#include "ethernet/framed_port.hpp"
#include "infiniband/queue.hpp"
#include "xdp/xdp.hpp"

namespace ipoib {

void require_built_in_support(const config::Config& config) {
  for (const config::EthernetInterface& interface : config.ethernet) {
    if (interface.share) require_xdp(interface.name);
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
