#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system_files.hpp"
#include "device/infiniband/hca.hpp"

// What sysfs says. libibverbs hides the devices that this user cannot open, which is just when the
// operator needs to be told about them.
namespace ipoib::hca {

struct ListedPort {
  Identity identity;
  std::string pci_address;  // empty for a virtual device
  bool is_infiniband = false;

  // To its device's name or PCI address, or to its GUID.
  bool answers_to(std::string_view text) const;
};

// In the order of their names, with mlx5_2 before mlx5_10.
std::vector<ListedPort> list_ports(const std::string& sysfs);

Path folder_of(const Identity& port, const std::string& sysfs);
LinkState link_state_of(const Identity& port, const std::string& sysfs);

// The port that a selector means. Throws Absent or another Error, with cause and remedy.
Identity select_port(const Selector& selector, const std::string& sysfs);

// Each throws Error, with the remedy, unless this process may open the port's character device.
void require_uverbs_access(const Identity& port, const std::string& sysfs);
void require_umad_access(const Identity& port, const std::string& sysfs);

}  // namespace ipoib::hca
