#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "control/polled_queues.hpp"
#include "device/drivers.hpp"
#include "linux/links.hpp"
#include "linux/listener.hpp"

namespace ipoib {

// The TAP netdev of an engine interface. Its carrier and MTU follow the link.
class HostInterface : Pinned {
 public:
  // Creates the kernel interface, but does not start it.
  HostInterface(Workers& workers, Pools& pools, kernel::Links& links, const Drivers& drivers,
                const HostSettings& settings);
  ~HostInterface();

  BufferNeed buffer_need() const { return {port_->buffers_needed(), port_->buffer_bytes_needed()}; }
  // The interface must outlive this.
  void start(Interface& interface, int vrf_ifindex);
  // Adds and removes only the addresses that the file names, or used to.
  void set_addresses(const std::vector<IpPrefix>& addresses);
  // Returns whether it has just been set up again, and so has lost its routes.
  bool on_link(const kernel::Link& link);
  void advance(bool draining);

  int ifindex() const { return int(port_->ifindex()); }
  HostPath kind() const { return port_->kind(); }
  Interface& interface() const { return *interface_; }

 private:
  void add_addresses();
  void add_link_local();

  Workers& workers_;
  Pools& pools_;
  kernel::Links& links_;
  unsigned first_worker_;
  std::optional<Pools::Lease> lease_;
  std::unique_ptr<HostPort> port_;
  std::optional<PolledQueues> queues_;
  Interface* interface_ = nullptr;
  std::vector<IpPrefix> addresses_;
  IpAddress link_local_;
  uint16_t link_mtu_ = 0;
  bool carrier_ = false;
  bool dormant_ = false;
  bool seen_up_ = false;
};

}  // namespace ipoib
