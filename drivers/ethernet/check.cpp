#include "ethernet/check.hpp"

#include <net/if.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "ethernet/device.hpp"
#include "ethernet/ethdev.hpp"
#include "ethernet/kernel_interface.hpp"
#include "ethernet/pci.hpp"
#include "ethernet/tag_stripping.hpp"

namespace ipoib {
namespace {

constexpr uint16_t smallest_mtu = 68;
constexpr uint16_t largest_mtu = 16384;

std::span<const std::string> devices_of(const EthernetSettings& settings) {
  return settings.members.empty() ? std::span(&settings.device, 1) : std::span(settings.members);
}

// The kernel interface that a device is, or whose traffic it takes.
std::optional<KernelLink> link_of(kernel::Netlink& netlink, const std::string& device) {
  if (!pci_address_of(device)) {
    return is_kernel_interface(device) ? KernelLink::find(netlink, device) : std::nullopt;
  }
  try {
    const std::string netdev = PciAdapters().plan_probe(device).netdev;
    return netdev.empty() ? std::nullopt : KernelLink::find(netlink, netdev);
  } catch (const Error&) {
    return std::nullopt;  // check_probe() reports it, unless the port is kept
  }
}

// The same for every way to write one device.
std::string identity_of(kernel::Netlink& netlink, const std::string& device) {
  const auto link = link_of(netlink, device);
  return link ? link->name : pci_address_of(device).value_or(device.substr(0, device.find(',')));
}

void check_own_device(kernel::Netlink& netlink, const std::string& device, uint16_t mtu,
                      bool is_ours) {
  auto link = link_of(netlink, device);
  if (!is_kernel_interface(device)) {
    const unsigned netdev = check_ethdev(device, mtu, is_ours);
    if (netdev != 0) link = KernelLink::find(netlink, int(netdev));
  }
  if (!link) return;
  KernelInterface::check(netlink, *link, mtu);
  if (!is_ours) const InterfaceLock trial(*link);
}

void check_new_mtu(kernel::Netlink& netlink, const std::string& device, uint16_t mtu) {
  if (const auto link = link_of(netlink, device))
    return KernelInterface::check_mtu(netlink, *link, mtu);
  check_ethdev_mtu(device, mtu);
}

}  // namespace

void check_settings(const EthernetSettings& settings) {
  if (settings.device.empty() == settings.members.empty()) {
    throw Error("an Ethernet port needs either a device or the members of a bond");
  }
  if (settings.mtu < smallest_mtu || settings.mtu > largest_mtu) {
    throw Error("an Ethernet MTU must be from {} to {}, not {}", smallest_mtu, largest_mtu,
                settings.mtu);
  }
}

void check_devices(std::span<const EthernetSettings> wanted,
                   std::span<const EthernetSettings> running, SharedDeviceCheck* check_shared) {
  kernel::Netlink netlink;
  std::set<std::string> ours;
  for (const EthernetSettings& port : running) {
    for (const std::string& device : devices_of(port)) ours.insert(identity_of(netlink, device));
  }
  std::map<std::string, std::string> listed;
  for (const EthernetSettings& port : wanted) {
    check_settings(port);
    const auto kept = std::ranges::find_if(running, [&](const EthernetSettings& old) {
      return old.device == port.device && old.members == port.members && old.share == port.share;
    });
    for (const std::string& device : devices_of(port)) {
      const auto [first, is_first] = listed.emplace(identity_of(netlink, device), device);
      if (!is_first) {
        throw Error("{} is already in use as {}: a device can serve only one port or bond", device,
                    first->second);
      }
      if (kept != running.end()) {
        if (!port.share && port.mtu != kept->mtu) check_new_mtu(netlink, device, port.mtu);
      } else if (port.share) {
        check_shared(device, ours.contains(first->first));
      } else {
        check_own_device(netlink, device, port.mtu, ours.contains(first->first));
      }
    }
  }
}

void restore_abandoned_interfaces() {
  kernel::Netlink netlink;
  for (const KernelLink& link : KernelLink::all(netlink)) {
    if (!link.is_ethernet ||
        !(link.has_alternative_names || KernelInterface::has_our_filters(netlink, link)) ||
        InterfaceLock::exists(link)) {
      continue;
    }
    KernelInterface::restore_abandoned(netlink, link);
    restore_tag_stripping(netlink, link);
  }
}

}  // namespace ipoib
