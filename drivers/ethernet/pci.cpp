#include "ethernet/pci.hpp"

#include <net/if_arp.h>
#include <rte_kvargs.h>
#include <rte_pci.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"

namespace ipoib {
namespace {

using Path = std::filesystem::path;

// A ConnectX-3 has one PCI function for both its ports.
constexpr std::string_view multi_port_driver = "mlx4_core";

template <typename Value>
Value sysfs_value(const Path& file) {
  Value value{};
  std::ifstream(file) >> value;
  return value;
}

std::string link_target(const Path& link) {
  std::error_code absent;
  return std::filesystem::read_symlink(link, absent).filename();
}

bool is_bifurcated(std::string_view driver) {
  return driver == "mlx5_core" || driver == multi_port_driver || driver == "mana";
}

bool is_uio(std::string_view driver) { return driver == "igb_uio" || driver == "uio_pci_generic"; }

struct Netdev {
  unsigned port;
  unsigned ifindex;
  std::string name;

  auto operator<=>(const Netdev&) const = default;
};

// By port. An uplink is older than its representors, and so comes before them.
std::vector<Netdev> ethernet_netdevs(const Path& function) {
  std::vector<Netdev> netdevs;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(function / "net", absent)) {
    const Path& folder = entry.path();
    if (sysfs_value<unsigned>(folder / "type") != ARPHRD_ETHER) continue;
    netdevs.push_back({sysfs_value<unsigned>(folder / "dev_port"),
                       sysfs_value<unsigned>(folder / "ifindex"), folder.filename()});
  }
  std::ranges::sort(netdevs);
  return netdevs;
}

std::optional<unsigned long> port_argument(const std::string& devargs) {
  const size_t comma = devargs.find(',');
  if (comma == std::string::npos) return std::nullopt;
  const Handle<rte_kvargs, rte_kvargs_free> arguments(
      rte_kvargs_parse(&devargs[comma + 1], nullptr));
  const char* port = arguments ? rte_kvargs_get(arguments.get(), "port") : nullptr;
  if (port == nullptr) return std::nullopt;
  return strtoul(port, nullptr, 0);
}

}  // namespace

std::optional<std::string> pci_address_of(const std::string& devargs) {
  rte_pci_addr address{};
  if (rte_pci_addr_parse(devargs.substr(0, devargs.find(',')).c_str(), &address) != 0) {
    return std::nullopt;
  }
  std::array<char, PCI_PRI_STR_SIZE> text{};
  rte_pci_device_name(&address, text.data(), text.size());
  return text.data();
}

PciAdapters::Probe PciAdapters::plan_probe(const std::string& devargs) const {
  const auto address = pci_address_of(devargs);
  if (!address) return {devargs};
  const Path function = folder_of(*address);
  if (!std::filesystem::exists(function)) {
    throw Error("there is no PCI device {}: check the address with dpdk-devbind.py --status",
                *address);
  }
  const std::string driver = link_target(function / "driver");
  if (driver == "vfio-pci" || is_uio(driver)) return {devargs};
  // Given the chance, the virtio PMD would take a legacy device from under the kernel's driver.
  if (!is_bifurcated(driver)) {
    throw Error("{0} is bound to {1}: run `dpdk-devbind.py --bind vfio-pci {0}`{2}", *address,
                driver.empty() ? "no driver" : "the kernel's " + driver,
                driver.empty() ? "" : ", or give the name of its interface");
  }
  const bool has_ports = driver == multi_port_driver;
  const auto port = has_ports ? port_argument(devargs) : std::nullopt;
  for (const Netdev& netdev : ethernet_netdevs(function)) {
    if (port && *port != netdev.port) continue;
    return {has_ports && !port ? fmt::format("{},port={}", devargs, netdev.port) : devargs,
            netdev.name};
  }
  throw Error(
      "{} has no Ethernet interface in this network namespace: set the port to Ethernet mode{}",
      devargs, port ? ", and count ports from 0" : "");
}

std::optional<std::string> PciAdapters::devargs_of(const std::string& netdev,
                                                   unsigned ifindex) const {
  const auto address = pci_address_of(link_target(sysfs_ / "class/net" / netdev / "device"));
  if (!address) return std::nullopt;
  const std::string driver = link_target(folder_of(*address) / "driver");
  if (!is_bifurcated(driver)) return std::nullopt;
  const std::vector<Netdev> netdevs = ethernet_netdevs(folder_of(*address));
  // The index differs if sysfs is that of another network namespace.
  const auto found = std::ranges::find(netdevs, ifindex, &Netdev::ifindex);
  if (found == netdevs.end() || found->name != netdev) return std::nullopt;
  if (driver == multi_port_driver) return fmt::format("{},port={}", *address, found->port);
  return found == netdevs.begin() ? address : std::nullopt;
}

bool PciAdapters::needs_physical_addresses(const std::string& devargs) const {
  const auto address = pci_address_of(devargs);
  return address &&
         (is_uio(link_target(folder_of(*address) / "driver")) ||
          sysfs_value<std::string>(folder_of(*address) / "iommu_group/name") == "vfio-noiommu");
}

}  // namespace ipoib
