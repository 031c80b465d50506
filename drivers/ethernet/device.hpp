#pragma once

#include "device/ethernet_port.hpp"
#include "ethernet/framer.hpp"

namespace ipoib {

// The back end of an EthernetPort, which documents the functions of the same names.
class EthernetDevice : Pinned {
 public:
  using Factory = std::unique_ptr<EthernetDevice>(const EthernetSettings&);

  virtual ~EthernetDevice() = default;

  virtual unsigned queue_count() const = 0;
  virtual unsigned buffers_needed() const = 0;
  virtual unsigned sent_buffers_kept() const { return 0; }
  virtual uint16_t buffer_bytes_needed() const = 0;
  // Takes one context for each queue.
  virtual std::vector<std::unique_ptr<Queue>> start(std::span<const QueueContext> owners,
                                                    const Framer& framer) = 0;

  virtual std::string failure() { return {}; }
  // Readies a device that has failed for another start(). It may take seconds, so it runs on a
  // thread of its own, while nothing else uses the device. Throws Error.
  virtual void reopen() {}

  // After start(). Returns false if the device's VLAN filter refuses the change.
  virtual bool set_vlan(uint16_t /*vlan*/, bool accepted) {
    if (accepted) accept_vlans();
    return true;
  }
  // For a device that can only accept them all.
  virtual void accept_vlans() {}
  virtual void set_multicast(std::span<const MacAddress> /*groups*/) {}
  virtual void hear_all_groups() {}

  virtual MacAddress mac() const = 0;
  virtual EthernetLink link() = 0;
  virtual int numa_node() const = 0;
  virtual std::string driver() const = 0;
  virtual DeviceLosses losses() = 0;
  virtual SharedNic* shared_nic() { return nullptr; }
};

// A DPDK port, or a bond of several.
std::unique_ptr<EthernetDevice> make_dpdk_device(const EthernetSettings& settings);
// A kernel interface, through packet sockets.
std::unique_ptr<EthernetDevice> make_packet_device(const EthernetSettings& settings);

// Whether `device` names a kernel interface, and no DPDK port.
bool is_kernel_interface(const std::string& device);

}  // namespace ipoib
