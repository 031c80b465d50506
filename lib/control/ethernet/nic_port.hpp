#pragma once

#include <map>
#include <optional>

#include "control/polled_queues.hpp"
#include "device/drivers.hpp"

namespace ipoib {

// An Ethernet port in service, which the interfaces of its VLANs share.
class NicPort : Pinned {
 public:
  // Claims the device, but does not start it.
  NicPort(Workers& workers, Pools& pools, const Drivers& drivers, const EthernetSettings& settings);

  BufferNeed buffer_need() const {
    return {port_->buffers_needed(), port_->buffer_bytes_needed(), port_->sent_buffers_kept()};
  }
  // Frames wait in the device until the first advance(), by when their interfaces exist.
  void start();
  // Advance its interfaces before the next call: without carrier they stop using the queues.
  void advance(Instant now);

  const EthernetSettings& settings() const { return settings_; }
  std::string name() const;
  EthernetPort& port() { return *port_; }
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
  std::unique_ptr<EthernetPort> port_;
  std::optional<PolledQueues> queues_;
  EthernetLink link_;
  Instant link_read_{};
  std::map<MacAddress, unsigned> groups_;
  bool started_ = false;
  bool is_reopening_ = false;
  bool groups_changed_ = false;
};

}  // namespace ipoib
