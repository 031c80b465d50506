#pragma once

#include <rte_dev.h>
#include <rte_ethdev.h>

#include <atomic>
#include <string>

#include "ethernet/ethdev.hpp"

namespace ipoib {

// Records a port's reset and removal events, which DPDK raises on its interrupt thread. Destroy it
// before the port.
class EthdevEvents : Pinned {
 public:
  explicit EthdevEvents(const Ethdev& port);
  ~EthdevEvents();

  // The port needs rte_eth_dev_reset(), as a VF does after its PF's reset.
  bool was_reset() const { return was_reset_.load(); }
  void clear_reset() { was_reset_.store(false); }
  // The port must be closed: the adapter has gone or failed, or vfio wants it back.
  bool was_removed() const { return was_removed_.load(); }
  // The PMD is resetting the adapter by itself, and must not be called meanwhile.
  bool is_recovering() const { return is_recovering_.load(); }

 private:
  static int on_port_event(uint16_t port, rte_eth_event_type event, void* self, void* details);
  static void on_device_event(const char* name, rte_dev_event_type event, void* self);

  uint16_t port_;
  std::string device_name_;
  std::atomic<bool> was_reset_{false};
  std::atomic<bool> was_removed_{false};
  std::atomic<bool> is_recovering_{false};
};

}  // namespace ipoib
