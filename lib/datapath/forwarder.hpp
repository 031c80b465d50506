#pragma once

#include <array>
#include <optional>

#include "base/pace.hpp"
#include "datapath/egress.hpp"
#include "datapath/mailbox.hpp"
#include "datapath/tables.hpp"

#include "wire/icmp.hpp"

namespace ipoib {

// One worker's IP router: RFC 1812 and RFC 4443. forwarder.cpp deals with any packet, one at a
// time. fast_path.cpp is a short cut through it for bursts of ordinary packets.
class Forwarder : Pinned {
 public:
  // Each kind of error has its own allowance, so that a scan cannot silence path MTU discovery.
  static constexpr unsigned icmp_errors_per_second = 1000;
  static constexpr unsigned icmp_error_burst = 50;

  Forwarder(const Tables& tables, Egress& egress, Mailbox& mailbox, Drops& drops)
      : tables_(tables), egress_(egress), mailbox_(mailbox), drops_(drops) {}

  void from_link(Burst packets) noexcept;
  void from_host(Burst packets) noexcept;
  void from_control(const Injection& injection) noexcept;
  // Whether the control core has had mail since the last call.
  bool take_mailed() noexcept { return std::exchange(mailed_, false); }

  void set_pool(rte_mempool* pool) noexcept { pool_ = pool; }
  void set_view(InterfaceId interface, const InterfaceView& view) noexcept {
    views_[interface] = view;
  }
  const Traffic& received(Exit side) const noexcept { return received_[side]; }

 private:
  // An address on a link, whether or not it has a record yet.
  struct Destination {
    InterfaceId interface;
    IpAddress address;
  };

  // fast_path.cpp. They take the packets up to the first of another interface or kind.
  template <typename Version>
  size_t forward_run(Burst packets) noexcept;
  template <typename Version>
  size_t send_run(Burst packets) noexcept;

  // forwarder.cpp
  void receive(rte_mbuf* packet) noexcept;
  void receive_from_host(rte_mbuf* packet) noexcept;
  void send_from_host(rte_mbuf* packet) noexcept;
  void reroute(rte_mbuf* packet) noexcept;
  bool validate(rte_mbuf* packet) noexcept;
  void forward(rte_mbuf* packet, Target target) noexcept;
  bool check_options(rte_mbuf* packet) noexcept;
  std::optional<Destination> next_hop(const rte_mbuf* packet, Target target) const noexcept;
  Destination next_hop_on(InterfaceId interface, const rte_mbuf* packet) const noexcept;
  bool is_leak(const rte_mbuf* packet, InterfaceId out) const noexcept;
  bool is_leak(const rte_mbuf* packet) const noexcept { return is_leak(packet, packet->port); }
  void send_to(rte_mbuf* packet, const Destination& to) noexcept;
  void transmit(rte_mbuf* packet, InterfaceId interface, NextHop hop) noexcept;
  void fragment(rte_mbuf* packet, InterfaceId interface, NextHop hop) noexcept;
  void deliver(rte_mbuf* packet) noexcept;
  void mail_neighbour_message(rte_mbuf* packet) noexcept;

  // services.cpp
  bool take_dhcp(rte_mbuf* packet) noexcept;
  void receive_for_group(rte_mbuf* packet) noexcept;
  std::optional<Drop> multicast_fault(const rte_mbuf* packet,
                                      const MulticastRoutes& routes) const noexcept;
  void replicate(rte_mbuf* packet, const MulticastRoutes& routes) noexcept;

  // replies.cpp
  void reject(rte_mbuf* packet, Drop reason, IcmpError error, uint32_t detail = 0) noexcept;
  void report(const rte_mbuf* offender, IcmpError error, uint32_t detail) noexcept;
  void answer_ping(rte_mbuf* packet) noexcept;
  void originate(rte_mbuf* packet) noexcept;

  const Tables& tables_;
  Egress& egress_;
  Mailbox& mailbox_;
  Drops& drops_;
  rte_mempool* pool_ = nullptr;
  bool mailed_ = false;
  Pace too_big_allowance_{icmp_errors_per_second, icmp_error_burst};
  Pace error_allowance_{icmp_errors_per_second, icmp_error_burst};
  std::array<InterfaceView, max_interfaces> views_;
  std::array<Traffic, exit_count> received_;
};

}  // namespace ipoib
