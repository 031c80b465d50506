#pragma once

#include "device/ethernet_port.hpp"
#include "ethernet/framer.hpp"

namespace ipoib {

// The back end of an EthernetPort, which documents the functions of the same names. One thread at a
// time uses it, except where this says otherwise.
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

  // Whether link() or a change of its filters may wait for RTNL. If so, losses() must be safe
  // beside those and set_mtu().
  virtual bool is_behind_rtnl() const { return true; }

  // A failure that is known without asking link(). Safe beside all but reopen() and start().
  virtual std::string failure() const { return {}; }
  // Readies a device that has failed for another start(). It may take seconds. Throws Error.
  virtual void reopen(uint16_t /*mtu*/) {}
  // Tries to open a member that the last reopen() went on without. As safe as failure().
  virtual void probe_absent_members(uint16_t /*mtu*/) {}
  virtual void leave_in_place() {}

  // After start(): the most that set_mtu() takes.
  virtual uint16_t mtu_room() const { return UINT16_MAX; }
  // Throws Error unless it can have that MTU with those buffers, if need be by being reopened.
  virtual void require_mtu(uint16_t /*mtu*/) const {}
  virtual void set_mtu(uint16_t /*mtu*/) {}

  // After start(). Returns false if the device's VLAN filter refuses the change.
  virtual bool set_vlan(uint16_t /*vlan*/, bool /*accepted*/) { return true; }
  // These two likewise, for MACs beside its own.
  virtual bool set_unicast(const MacAddress& /*mac*/, bool /*accepted*/) { return true; }
  virtual bool set_promiscuous(bool /*is_on*/) { return true; }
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
