#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "control/ethernet/ethernet_interface.hpp"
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
    LinkSpeed speed;

    bool operator==(const Operation&) const = default;
  };

  // BIRD heeds only the carrier, without which the host cannot send. So only InfiniBand loses it,
  // and BIRD can still withdraw those subnets on Ethernet.
  enum class Drain : uint8_t { none, dormant, without_infiniband_carrier };
  // A setting of the TAP that the link cannot have.
  template <typename Value>
  struct Refusal {
    Value refused;
    Value restored;
    std::string reason;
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
  // Likewise, before it gets a new port for that MAC.
  void expect_mac(const MacAddress& mac) { expected_mac_ = mac; }
  // Has the link follow the TAP's MTU. Each refusal is returned once.
  std::optional<Refusal<uint16_t>> follow_mtu();
  // A survey that began before this object was made may be of what the TAP had then.
  void begin_survey() { is_surveyed_ = true; }
  bool is_surveyed() const { return is_surveyed_; }
  std::optional<Refusal<MacAddress>> follow(const kernel::TapState& tap);
  // Unless the TAP has been told so. While `is_patient`, it keeps what a predecessor told it.
  std::optional<Operation> take_operation(Drain drain, bool is_patient);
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
  EthernetInterface* ethernet_ = nullptr;  // the same, or null
  int ifindex_ = 0;
  uint16_t link_mtu_ = 0;
  uint16_t carried_mtu_ = UINT16_MAX;  // the last that the TAP had and the link could
  MacAddress expected_mac_ = settings_.mac;
  LinkSpeed speed_;  // the last that was known
  std::set<IpAddress> groups_;
  std::optional<kernel::Link> reported_;
  std::optional<Operation> told_;
  bool carrier_ = false;
  bool has_refused_mtu_ = false;
  bool is_surveyed_ = false;
};

using HostInterfaces = std::map<int, HostInterface*>;  // by ifindex

}  // namespace ipoib
