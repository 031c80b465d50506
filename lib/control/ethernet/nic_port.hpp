#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "control/polled_queues.hpp"
#include "device/drivers.hpp"

namespace ipoib {

// An Ethernet port in service, which the interfaces of its VLANs share. What is marked slow may
// wait for RTNL or the adapter: it touches neither the workers nor the pools, and any thread may
// call it. The rest is for the control core.
class NicPort : Pinned {
 public:
  // Slow. Claims the device, but does not start it.
  NicPort(Workers& workers, Pools& pools, const Drivers& drivers, const EthernetSettings& settings);

  BufferNeed buffer_need() const {
    const unsigned kept = port_->sent_buffers_kept();  // none, unless it has a DPDK driver's rings
    return {port_->buffers_needed(), port_->buffer_bytes_needed(), kept, /*is_copied=*/kept == 0};
  }
  void lease();
  // Slow. Frames wait in the device until the first advance(), by when their interfaces exist.
  void start_device();
  // Both of those.
  void start();

  // Whether set_mtu() can do it. Otherwise it takes a new port.
  bool can_carry(uint16_t mtu) const { return port_->can_carry(mtu); }
  // Slow, and safe beside advance(). See EthernetPort.
  void set_mtu(uint16_t mtu);

  // What that interface wants beyond it, or 0. It never waits.
  void raise_mtu(InterfaceId interface, uint16_t mtu);

  void leave_in_place() { port_->leave_in_place(); }
  // Once its interfaces are gone.
  void stop_polling();
  // Slow, after stop_polling(). There is then no port(). The destructor does both if need be.
  void close() { port_.reset(); }

  // Advance its interfaces before the next call: without carrier they stop using the queues.
  void advance(Instant now);

  const EthernetSettings& settings() const { return settings_; }
  std::string name() const;
  EthernetPort& port() { return *port_; }
  const MacAddress& mac() const { return mac_; }
  bool has_carrier() const { return link_.up; }
  const EthernetLink& link() const { return link_; }
  // Why it has no carrier.
  std::string obstacle() const;
  // What the device itself has dropped.
  uint64_t lost(Drop reason);
  Outlet outlet_for(size_t worker) const noexcept { return queues_->outlet_for(worker); }

  // Reference-counted, since several groups and VLANs share a MAC.
  void listen(const MacAddress& group, bool joined);

 private:
  bool recover();

  Workers& workers_;
  Pools& pools_;
  EthernetSettings settings_;
  std::optional<Pools::Lease> lease_;
  std::vector<QueueContext> contexts_;
  std::unique_ptr<EthernetPort> port_;
  std::optional<PolledQueues> queues_;
  MacAddress mac_ = port_->mac();
  EthernetLink link_;
  std::optional<Instant> started_;
  Instant link_read_{};
  std::map<MacAddress, unsigned> groups_;
  std::map<InterfaceId, uint16_t> raised_mtus_;
  DeviceLosses losses_;
  std::atomic<bool> is_in_service_{false};
  bool is_reopening_ = false;
  bool groups_changed_ = false;
};

}  // namespace ipoib
