#pragma once

#include <array>
#include <optional>

#include "base/token_bucket.hpp"
#include "datapath/egress.hpp"
#include "datapath/fib_lookup.hpp"
#include "datapath/policer.hpp"
#include "datapath/punt_rings.hpp"
#include "datapath/reverse_path.hpp"
#include "datapath/stage.hpp"
#include "datapath/tap.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib {

// One worker's IP router: RFC 1812 and RFC 4443. forwarder.cpp is the slow path, which deals with
// any packet, one at a time. fast_path.cpp is a short cut through it for bursts of ordinary
// packets.
class Forwarder : Pinned {
 public:
  // Each kind of error has its own allowance, so that a scan cannot silence path MTU discovery.
  static constexpr unsigned icmp_errors_per_second = 1000;
  static constexpr unsigned icmp_error_burst = 50;

  Forwarder(const Tables& tables, Egress& egress, PuntRings& rings, Drops& drops)
      : tables_(tables), egress_(egress), rings_(rings), drops_(drops), policer_(tables) {}

  // The burst is not empty, and is used up.
  void from_link(PacketBurst& burst) noexcept {
    tap_ != nullptr ? route_tapped(burst, false) : route_from_link(burst);
  }
  void from_host(PacketBurst& burst) noexcept {
    tap_ != nullptr ? route_tapped(burst, true) : route_from_host(burst);
  }
  // Takes the slow path, and notes each step.
  void follow(rte_mbuf* packet, bool from_host, TraceRecord& trace) noexcept;
  void from_control(const Injection& injection) noexcept;
  // Whether the control core has had mail since the last call.
  bool take_punted() noexcept { return std::exchange(punted_, false); }

  void set_pool(rte_mempool* pool) noexcept { pool_ = pool; }
  void set_view(InterfaceId interface, const InterfaceView& view) noexcept {
    views_.set(interface, view);
  }
  // `strict` interfaces check the reverse path. These three take null for none.
  void set_policy(Feature* rules, const std::bitset<max_interfaces>& strict) noexcept {
    after_routing_.set(AfterRouting::rules, rules);
    reverse_path_.strict = strict;
    before_routing_.set(BeforeRouting::reverse_path, strict.any() ? &reverse_path_ : nullptr);
  }
  void set_stage(Stage* stage) noexcept {
    stage_.stage = stage;
    before_routing_.set(BeforeRouting::stage, stage != nullptr ? &stage_ : nullptr);
  }
  void set_tap(Tap* tap) noexcept {
    tap_ = tap;
    before_routing_.set(BeforeRouting::tap, tap);
    egress_.set_tap(tap);
  }
  Policer& policer() noexcept { return policer_; }
  const InterfaceView& view(InterfaceId interface) const noexcept { return views_[interface]; }
  const Traffic& received(Exit side) const noexcept { return received_[side]; }

 private:
  using Step = TraceRecord::Step;

  // An address on a link, whether or not it has a record yet.
  struct Destination {
    InterfaceId interface;
    IpAddress address;
  };

  void note(const Step& step) noexcept {
    if (outcome_.trace != nullptr) [[unlikely]]
      outcome_.trace->add(step);
  }

  // fast_path.cpp
  void route_from_link(PacketBurst& burst) noexcept;
  void route_from_host(PacketBurst& burst) noexcept;
  PacketMask resolve(PacketBurst& burst, const OrdinaryPackets& ordinary) noexcept;
  PacketMask without_isolated(const PacketBurst& burst, PacketMask chosen) const noexcept;
  void clamp_syns(const PacketBurst& burst, PacketMask syns) const noexcept;
  void apply_before_routing(PacketBurst& burst) noexcept;
  void drop_refused(const PacketBurst& burst, PacketMask refused) noexcept;

  // forwarder.cpp
  void receive(rte_mbuf* packet) noexcept;
  void receive_from_host(rte_mbuf* packet) noexcept;
  void send_from_host(rte_mbuf* packet) noexcept;
  void reroute(rte_mbuf* packet, InterfaceId old_exit) noexcept;
  bool validate(rte_mbuf* packet) noexcept;
  // Like validate(), but drops nothing.
  static bool is_valid_ip(rte_mbuf* packet) noexcept;
  FibEntry route(InterfaceId in, const IpAddress& destination) noexcept;
  // The rules are not asked again about `admitted`.
  void forward(rte_mbuf* packet, FibEntry target,
               std::optional<InterfaceId> admitted = {}) noexcept;
  bool is_provisional(FibEntry target, const Destination& to) const noexcept;
  bool check_options(rte_mbuf* packet) noexcept;
  std::optional<Destination> next_hop(const rte_mbuf* packet, FibEntry target) const noexcept;
  Destination next_hop_on(InterfaceId interface, const rte_mbuf* packet) const noexcept;
  bool is_leak(const rte_mbuf* packet, InterfaceId out) const noexcept;
  void send_to(rte_mbuf* packet, const Destination& to) noexcept;
  void transmit(rte_mbuf* packet, InterfaceId interface, NextHop hop) noexcept;
  void clamp(MutableBytes packet, InterfaceId in, InterfaceId out, NextHop hop) const noexcept;
  void fragment(rte_mbuf* packet, InterfaceId interface, NextHop hop) noexcept;
  void deliver(rte_mbuf* packet) noexcept;
  void punt_neighbour_message(rte_mbuf* packet) noexcept;
  // As the features take it.
  PacketBurst& alone(rte_mbuf* packet, Exit exit = 0) noexcept;
  std::optional<Drop> refusal(rte_mbuf* packet, Exit exit) noexcept;
  // Drops the packet if not.
  bool admits(rte_mbuf* packet, Exit exit) noexcept;

  // tracing.cpp
  void route_tapped(PacketBurst& burst, bool from_host) noexcept;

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
  PuntRings& rings_;
  Drops& drops_;
  rte_mempool* pool_ = nullptr;
  bool punted_ = false;
  unsigned vector_bits_ = widest_header_check();
  Tap* tap_ = nullptr;
  FeatureList<BeforeRouting> before_routing_;
  FeatureList<AfterRouting> after_routing_;
  Feature::Outcome outcome_;
  InterfaceViews views_;
  FibLookup fib_{tables_, views_};
  StageFeature stage_{egress_.worker()};
  ReversePathCheck reverse_path_{tables_, views_};
  PacketBurst alone_;
  Policer policer_;
  TokenBucket too_big_allowance_{icmp_errors_per_second, icmp_error_burst};
  TokenBucket error_allowance_{icmp_errors_per_second, icmp_error_burst};
  std::array<Traffic, exit_count> received_;
};

}  // namespace ipoib
