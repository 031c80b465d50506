#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "ethernet/kernel_link.hpp"

namespace ipoib {

// Exclusive use of a kernel Ethernet interface: it is up with our MTU and without GRO or LRO, and
// tc filters drop the kernel stack's traffic both ways. Packet sockets that bypass the qdisc still
// work. The destructor restores the original state, even that from before a killed process.
// Whatever is not const waits for RTNL.
class KernelInterface : Pinned {
 public:
  // One that is held by its name is lost when it is renamed.
  enum class HeldBy : uint8_t { name, index };

  // Throws Error, also if the kernel or another process is using the interface.
  KernelInterface(const std::string& name, uint16_t mtu, HeldBy held_by = HeldBy::name);
  ~KernelInterface() { restore(); }

  // Throws what the constructor would, but for the lock, and changes nothing.
  static void check(kernel::Netlink& netlink, const KernelLink& link, uint16_t mtu);
  static void check_mtu(kernel::Netlink& netlink, const KernelLink& link, uint16_t mtu);
  // The MTU that it has once no process of ours holds it.
  static uint32_t original_mtu(kernel::Netlink& netlink, const KernelLink& link);
  // Restores an interface that a dead process held.
  static void restore_abandoned(kernel::Netlink& netlink, const KernelLink& link);
  static bool has_our_filters(kernel::Netlink& netlink, const KernelLink& link);

  // Reads its state, and raises an MTU that has been lowered. One that is no longer ours is lost.
  void poll();
  // Empty unless it is lost, and its sockets are dead.
  const std::string& loss() const { return loss_; }
  // After a loss, takes whichever interface has the name. Throws as the constructor does.
  void take(const std::string& name, uint16_t mtu);
  // Also makes every other setting again. Throws Error.
  void set_mtu(uint16_t mtu);
  // Has the kernel's driver ask the adapter for these groups, in place of the last ones.
  void set_multicast(std::span<const MacAddress> groups);
  // The destructor then restores nothing, and the next process adopts the interface.
  void leave_in_place() { original_.reset(); }

  // As of the last poll().
  const std::string& name() const { return link_.name; }
  int index() const { return link_.index; }
  const MacAddress& mac() const { return link_.mac; }
  bool has_carrier() const { return loss_.empty() && link_.carrier; }
  // Empty if it lacks no more than carrier.
  std::string problem() const { return loss_.empty() ? link_.why_down() : loss_; }
  LinkSpeed speed() { return link_.ethtool(netlink_).speed(); }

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
    static std::optional<Original> recorded_on(kernel::Netlink& netlink, int index);
    void put_back(kernel::Netlink& netlink, const KernelLink& link) const;
  };

  void configure(uint16_t mtu);
  void silence(Original& original);
  void restore() noexcept;

  kernel::Netlink netlink_;
  HeldBy held_by_;
  std::string wanted_name_;
  uint16_t mtu_ = 0;
  KernelLink link_;
  std::optional<Original> original_;  // for as long as link_ has our changes
  std::optional<InterfaceLock> lock_;
  std::string loss_;
  FileDescriptor membership_socket_;
  std::set<MacAddress> groups_;
};

}  // namespace ipoib
