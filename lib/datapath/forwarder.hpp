#pragma once

#include <array>
#include <optional>

#include "base/pace.hpp"
#include "datapath/egress.hpp"
#include "datapath/mailbox.hpp"
#include "datapath/observer.hpp"
#include "datapath/policer.hpp"
#include "datapath/screen.hpp"
#include "datapath/stage.hpp"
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
      : tables_(tables), egress_(egress), mailbox_(mailbox), drops_(drops), policer_(tables) {}

  void from_link(Burst packets) noexcept {
    has_detour_ ? detour(packets, false) : route_from_link(packets);
  }
  void from_host(Burst packets) noexcept {
    has_detour_ ? detour(packets, true) : route_from_host(packets);
  }
  // Takes the full path, and notes each step.
  void follow(rte_mbuf* packet, bool from_host, Journey& journey) noexcept;
  void from_control(const Injection& injection) noexcept;
  // Whether the control core has had mail since the last call.
  bool take_mailed() noexcept { return std::exchange(mailed_, false); }

  void set_pool(rte_mempool* pool) noexcept { pool_ = pool; }
  void set_view(InterfaceId interface, const InterfaceView& view) noexcept {
    views_[interface] = view;
  }
  // Each may be null. `strict` interfaces check the reverse path, and need a screen too.
  void set_screen(Screen* screen, const std::bitset<max_interfaces>& strict) noexcept {
    screen_ = screen;
    strict_ = strict;
  }
  void set_stage(Stage* stage) noexcept {
    stage_ = stage;
    has_detour_ = stage_ != nullptr || observer_ != nullptr;
  }
  void set_observer(Observer* observer) noexcept {
    observer_ = observer;
    has_detour_ = stage_ != nullptr || observer_ != nullptr;
    egress_.set_observer(observer);
  }
  Policer& policer() noexcept { return policer_; }
  const InterfaceView& view(InterfaceId interface) const noexcept { return views_[interface]; }
  const Traffic& received(Exit side) const noexcept { return received_[side]; }

 private:
  using Step = Journey::Step;

  // An address on a link, whether or not it has a record yet.
  struct Destination {
    InterfaceId interface;
    IpAddress address;
  };

  void count_received(Exit side, uint64_t packets, uint64_t bytes) noexcept {
    received_[side].packets.add(packets);
    received_[side].bytes.add(bytes);
  }
  void note(const Step& step) noexcept {
    if (journey_ != nullptr) [[unlikely]]
      journey_->add(step);
  }

  // fast_path.cpp. A run is the packets up to the first of another interface or kind.
  void route_from_link(Burst packets) noexcept;
  void route_from_host(Burst packets) noexcept;
  template <typename Version, typename Packets>
  void screen_run(Packets& run) noexcept;
  template <typename Version>
  size_t forward_run(Burst packets) noexcept;
  template <typename Version>
  size_t send_run(Burst packets) noexcept;

  // forwarder.cpp
  void receive(rte_mbuf* packet) noexcept;
  void receive_from_host(rte_mbuf* packet) noexcept;
  void send_from_host(rte_mbuf* packet) noexcept;
  void reroute(rte_mbuf* packet, InterfaceId old_exit) noexcept;
  bool validate(rte_mbuf* packet) noexcept;
  // Like validate(), but drops nothing.
  static bool is_valid_ip(rte_mbuf* packet) noexcept;
  Target route(InterfaceId in, const IpAddress& destination) noexcept;
  // The rules are not asked again about `admitted`.
  void forward(rte_mbuf* packet, Target target, std::optional<InterfaceId> admitted = {}) noexcept;
  bool is_provisional(Target target, const Destination& to) const noexcept;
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

  // screening.cpp
  std::optional<Drop> refusal(rte_mbuf* packet, Exit exit) noexcept;
  // Drops the packet if not.
  bool admits(rte_mbuf* packet, Exit exit) noexcept;
  bool leads_back(InterfaceId in, Target way_back) const noexcept;
  bool fails_reverse_path(InterfaceId in, const IpAddress& source) const noexcept;

  // detours.cpp
  void detour(Burst packets, bool from_host) noexcept;
  Burst apply_stage(Burst packets) noexcept;

  // services.cpp
  bool take_dhcp(rte_mbuf* packet) noexcept;
  void receive_for_group(rte_mbuf* packet) noexcept;
  std::optional<Drop> multicast_fault(const rte_mbuf* packet,
                                      const MulticastRoutes& routes) const noexcept;
  void replicate(rte_mbuf* packet, const MulticastRoutes& routes) noexcept;

  // replies.cpp
  void reject(rte_mbuf* packet, Drop reason, IcmpError error, uint32_t detail = 0) noexcept;
  bool report(const rte_mbuf* offender, IcmpError error, uint32_t detail) noexcept;
  void answer_ping(rte_mbuf* packet) noexcept;
  void originate(rte_mbuf* packet) noexcept;

  const Tables& tables_;
  Egress& egress_;
  Mailbox& mailbox_;
  Drops& drops_;
  rte_mempool* pool_ = nullptr;
  bool mailed_ = false;
  bool has_detour_ = false;
  Screen* screen_ = nullptr;
  Stage* stage_ = nullptr;
  Observer* observer_ = nullptr;
  Journey* journey_ = nullptr;  // of the packet in hand, if it is being followed
  std::bitset<max_interfaces> strict_;
  Policer policer_;
  Pace too_big_allowance_{icmp_errors_per_second, icmp_error_burst};
  Pace error_allowance_{icmp_errors_per_second, icmp_error_burst};
  std::array<InterfaceView, max_interfaces> views_;
  std::array<Traffic, exit_count> received_;
};

}  // namespace ipoib
