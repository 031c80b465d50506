#pragma once

#include <optional>
#include <string>
#include <vector>

#include "linux/ethtool.hpp"
#include "linux/netlink.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

// A kernel interface, as it was when it was read. Reading waits for RTNL, and throws Error.
struct KernelLink {
  static std::optional<KernelLink> find(kernel::Netlink& netlink, int index);
  // Also by an alternative name.
  static std::optional<KernelLink> find(kernel::Netlink& netlink, const std::string& name);
  static std::vector<KernelLink> all(kernel::Netlink& netlink);

  kernel::Ethtool ethtool(const kernel::Netlink& netlink) const { return {netlink.fd(), name}; }
  // Throws Error unless it is an Ethernet interface, and belongs to no bridge, bond or VRF.
  void require_lone_ethernet() const;
  // Empty unless it is set down.
  std::string why_down() const;

  int index = 0;
  std::string name;
  std::string kind;  // such as "veth", or empty for an adapter
  int lower = 0;     // the interface that a VLAN or macvlan is on
  MacAddress mac;
  uint32_t mtu = 0;
  uint32_t least_mtu = 0;
  uint32_t most_mtu = 0;  // 0 if there is no limit
  bool is_ethernet = false;
  bool has_master = false;
  bool has_alternative_names = false;
  bool up = false;
  bool carrier = false;
  bool promiscuous = false;
};

// Keeps other ports, of any process, off a kernel interface. It ends with its process.
class InterfaceLock {
 public:
  // Throws Error if there is one already.
  explicit InterfaceLock(const KernelLink& link);
  static bool exists(const KernelLink& link);

 private:
  FileDescriptor socket_;
};

}  // namespace ipoib
