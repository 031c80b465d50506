#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "device/ethernet_port.hpp"
#include "ethernet/ethdev.hpp"
#include "ethernet/ethdev_events.hpp"
#include "ethernet/kernel_interface.hpp"

namespace ipoib {

inline std::string member_is_back(const std::string& name) {
  return name + " is back, and the bond is restarting with it";
}

// One port of an adapter, across resets, removals and returns: its ethdev, and the kernel interface
// whose traffic that takes, if there is one.
class Nic : Pinned {
 public:
  // Throws Error, also if the host is using the port.
  Nic(std::string device, uint16_t mtu);
  // For a kernel interface, through the net_af_packet that the devargs describe.
  Nic(std::string devargs, uint16_t mtu, const std::string& interface);

  // As the file has it.
  const std::string& name() const { return interface_.empty() ? device_ : interface_; }
  Ethdev& port() { return *port_; }
  const Ethdev& port() const { return *port_; }
  KernelInterface* netdev() const { return netdev_.get(); }

  // Whether the PMD works through a kernel interface.
  bool is_behind_rtnl() const { return ifindex_ != 0; }

  // Follows that interface. It waits for RTNL, and failure() and add_losses() are safe meanwhile.
  void poll(uint16_t mtu);
  // Empty unless it must be reopened.
  std::string failure() const;
  // Whether its PMD may be called.
  bool is_usable() const;
  // net_af_packet closes its sockets for good when it is stopped.
  bool survives_stop() const { return interface_.empty(); }
  // Resets the port, or else closes it and probes it again. Throws Error, and then has no port().
  void reopen(uint16_t mtu);
  void on_started();

  // Adds what it has lost since the last call.
  void add_losses(DeviceLosses& total);

 private:
  enum class Presence : uint8_t { present, gone, back };

  void open(uint16_t mtu);
  void take_netdev(unsigned ifindex, uint16_t mtu);

  std::string device_;
  std::string devargs_;    // which probe it again, even if `device_` is only a port's name
  std::string interface_;  // for net_af_packet
  unsigned ifindex_ = 0;
  std::atomic<Presence> presence_{Presence::present};  // of the kernel interface
  std::unique_ptr<KernelInterface> netdev_;
  std::optional<Ethdev> port_;
  std::optional<EthdevEvents> events_;
  DeviceLosses counted_;
};

}  // namespace ipoib
