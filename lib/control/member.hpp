#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "config/config.hpp"
#include "control/ethernet/ethernet_interface.hpp"
#include "control/host/host_interface.hpp"
#include "control/link/ipoib_interface.hpp"
#include "control/xdp/shared_interface.hpp"

namespace ipoib {

// One interface of the file, with what runs it.
struct Member {
  using Settings = std::variant<config::InfinibandInterface, config::EthernetInterface>;

  // What the host interface takes from the link.
  struct Device {
    MacAddress mac;
    uint16_t mtu = 0;
    IpAddress link_local;

    bool operator==(const Device&) const = default;
  };

  Settings settings;
  std::vector<hca::Identity> ports;  // for InfiniBand: its own, then any backup
  InterfaceId id = 0;
  // Once it runs it has one of the first two, which the third points to.
  std::unique_ptr<IpoibInterface> ipoib;
  std::unique_ptr<EthernetInterface> ethernet;
  Interface* interface = nullptr;
  SharedInterface* shared = nullptr;  // the same, on a NIC that the kernel keeps
  std::unique_ptr<HostInterface> host;
  Device told;  // to the kernel

  const config::Interface& common() const {
    return std::visit([](const auto& either) -> const config::Interface& { return either; },
                      settings);
  }
  const std::string& name() const { return common().name; }
  // One of the two is null.
  const config::InfinibandInterface* on_infiniband() const {
    return std::get_if<config::InfinibandInterface>(&settings);
  }
  const config::EthernetInterface* on_ethernet() const {
    return std::get_if<config::EthernetInterface>(&settings);
  }
  bool has_tap() const {
    return common().host && (on_ethernet() == nullptr || !on_ethernet()->share);
  }
  // Once it runs.
  Device device() const {
    return {ipoib ? host_mac_of(ports[0].port_guid) : ethernet->nic().mac(), interface->link_mtu(),
            interface->link_local()};
  }
};

// For the settings of interfaces and of ports alike.
bool same_device(const auto& a, const auto& b) {
  return a.device == b.device && a.members == b.members;
}

}  // namespace ipoib
