#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ipoib {

// The address in DPDK's spelling, if the devargs start with one.
std::optional<std::string> pci_address_of(const std::string& devargs);

// What sysfs says of PCI adapters. It opens none.
class PciAdapters {
 public:
  struct Probe {
    std::string devargs;
    // With a bifurcated driver such as mlx5, the kernel interface whose traffic the PMD takes.
    std::string netdev;
  };

  explicit PciAdapters(std::filesystem::path sysfs = "/sys") : sysfs_(std::move(sysfs)) {}

  // How to probe the one port that the devargs mean. Throws Error if DPDK must not probe it.
  Probe plan_probe(const std::string& devargs) const;
  // The devargs of a kernel interface's port, if its driver is bifurcated.
  std::optional<std::string> devargs_of(const std::string& netdev, unsigned ifindex) const;
  // Whether DPDK would reach the device without an IOMMU.
  bool needs_physical_addresses(const std::string& devargs) const;

 private:
  std::filesystem::path folder_of(const std::string& address) const {
    return sysfs_ / "bus/pci/devices" / address;
  }

  std::filesystem::path sysfs_;
};

}  // namespace ipoib
