#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/ethernet_port.hpp"
#include "ethernet/ethdev.hpp"
#include "ethernet/ethdev_events.hpp"
#include "ethernet/kernel_interface.hpp"

namespace ipoib {

// One port of an adapter, across resets, removals and returns: its ethdev, and the kernel interface
// whose traffic that takes, if there is one.
class Nic : Pinned {
 public:
  // Throws Error, also if the host is using the port.
  Nic(std::string device, uint16_t mtu, std::unique_ptr<KernelInterface> netdev = nullptr);

  Ethdev& port() { return *port_; }
  const Ethdev& port() const { return *port_; }
  KernelInterface* netdev() const { return netdev_.get(); }

  // Empty unless it must be reopened.
  std::string failure() const;
  // Whether its PMD may be called.
  bool is_usable() const;
  // Resets the port, or else closes it and probes it again. Throws Error, and then has no port().
  void reopen();
  void on_started();

  // Adds what it has lost since the last call.
  void add_losses(DeviceLosses& total);

 private:
  void open();
  void take_netdev(unsigned ifindex);

  std::string device_;
  std::string devargs_;  // which probe it again, even if `device_` is only a port's name
  uint16_t mtu_;
  std::unique_ptr<KernelInterface> netdev_;
  std::optional<Ethdev> port_;
  std::optional<EthdevEvents> events_;
  DeviceLosses counted_;
};

}  // namespace ipoib
