#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "ethernet/ethtool.hpp"
#include "linux/netlink.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

// Exclusive use of a kernel Ethernet interface: it is up with our MTU and without GRO or LRO, and
// tc filters drop the kernel stack's traffic both ways. Packet sockets that bypass the qdisc still
// work. The destructor restores the original state, even that from before a killed process.
class KernelInterface : Pinned {
 public:
  // Throws Error, also if the kernel or another process is using the interface.
  KernelInterface(const std::string& name, uint16_t mtu);
  ~KernelInterface() { restore(); }

  void bring_up(uint16_t mtu);
  // Has the kernel's driver ask the adapter for these groups, in place of the last ones.
  void set_multicast(std::span<const MacAddress> groups);

  const std::string& name() const { return name_; }
  int index() const { return index_; }
  const MacAddress& mac() const { return mac_; }
  bool has_carrier();
  uint32_t megabits() const { return ethtool().megabits(); }  // 0 if unknown

 private:
  // The state to restore. It is encoded in our tc filters' handle, to outlive a killed process.
  struct Original {
    uint32_t mtu = 0;
    bool up = false;
    bool promiscuous = false;
    bool gro = false;
    bool lro = false;
    bool had_qdisc = false;

    uint32_t to_handle() const;
    static std::optional<Original> from_handle(uint32_t handle);
  };

  void inspect();
  void refuse_if_addressed();
  void lock();
  std::optional<Original> find_leftover();
  void silence(bool resuming);
  void set_merging(bool gro, bool lro) const;
  void restore() noexcept;
  Ethtool ethtool() const { return {netlink_.fd(), name_}; }

  kernel::Netlink netlink_;
  std::string name_;
  int index_;
  MacAddress mac_;
  Original original_;
  FileDescriptor lock_;
  FileDescriptor membership_socket_;
  std::set<MacAddress> groups_;
};

}  // namespace ipoib
