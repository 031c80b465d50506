#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "control/polled_queues.hpp"
#include "device/drivers.hpp"
#include "linux/listener.hpp"
#include "linux/wanted.hpp"

namespace ipoib {

// Joins an engine interface to its TAP. The TAP is the kernel::Administrator's, and outlives this.
// What is marked slow may wait for RTNL, and any thread may call it.
class HostInterface : Pinned {
 public:
  // What routing daemons see.
  struct Operation {
    bool carrier = false;
    bool dormant = true;

    bool operator==(const Operation&) const = default;
  };

  // Throws Error.
  HostInterface(Workers& workers, Pools& pools, HostSettings settings, BufferNeed need);
  ~HostInterface() { detach(); }

  // Slow. Throws Error, also if the TAP is not that one any more.
  void open(const Drivers& drivers, int ifindex);
  // The interface must outlive this.
  void attach(Interface& interface);
  void detach();
  // Slow, after detach().
  void close() { port_.reset(); }

  // Returns what the change has taken from it.
  kernel::Loss on_link(const kernel::Link& link);
  void on_membership(const IpAddress& group, bool joined);
  // The MTU that the TAP has from us. Any other is the administrator's.
  void expect_mtu(uint16_t mtu) { link_mtu_ = mtu; }
  // Unless the TAP has been told so. While `is_patient`, it keeps what a predecessor told it.
  std::optional<Operation> take_operation(bool draining, bool is_patient);
  void forget_operation() { told_.reset(); }

  const HostSettings& settings() const { return settings_; }
  int ifindex() const { return ifindex_; }
  bool has_been_reported() const { return reported_.has_value(); }
  HostPath kind() const { return port_->kind(); }
  Interface& interface() const { return *interface_; }

 private:
  Workers& workers_;
  HostSettings settings_;
  Pools::Lease lease_;
  std::vector<QueueContext> contexts_;
  std::unique_ptr<HostPort> port_;
  std::optional<PolledQueues> queues_;
  Interface* interface_ = nullptr;
  int ifindex_ = 0;
  uint16_t link_mtu_ = 0;
  std::set<IpAddress> groups_;
  std::optional<kernel::Link> reported_;
  std::optional<Operation> told_;
  bool carrier_ = false;
};

}  // namespace ipoib
