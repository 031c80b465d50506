// A forwarder with every kind of link, route and neighbour.
#pragma once

#include <gtest/gtest.h>

#include "datapath/policy/rule_matcher.hpp"
#include "unit/datapath/random_packets.hpp"
#include "unit/datapath/recording_queue.hpp"

namespace ipoib::fast_path {

struct Link {
  LinkType type;
  uint16_t mtu;
  uint8_t vrf;
  uint8_t network;
};

// Both VRFs use networks 0 and 2. Interface 1 may not reach 0, and the last is down.
inline constexpr std::array<Link, 7> links{{{LinkType::infiniband, 2044, 0, 0},
                                            {LinkType::infiniband, 4092, 0, 1},
                                            {LinkType::ethernet, 1500, 0, 2},
                                            {LinkType::ethernet, 4000, 0, 3},
                                            {LinkType::infiniband, 2044, 1, 0},
                                            {LinkType::ethernet, 1500, 1, 2},
                                            {LinkType::ethernet, 1500, 0, 4}}};
inline constexpr InterfaceId down_link = 6;

// In each subnet. Those between `gateway` and `behind_router` are resolved neighbours.
enum Host : uint8_t { gateway = 1, behind_router = 5, narrow, connecting, unresolved, unknown };
// Behind routers, and after the links' own.
enum Network : uint8_t {
  by_ethernet = 5,
  by_infiniband,
  by_ecmp,
  by_silent_router,
  by_other_vrf,
  by_kernel,
  blackholed,
  unreachable,
  by_default,  // in the first VRF only
  network_count
};

struct Scenario {
  const char* name;
  bool has_rules = false;
  bool checks_reverse_path = false;
  bool has_large_tables = false;
  bool has_linux_settings = false;

  friend void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }
};

struct Incoming {
  RandomPacket packet;
  InterfaceId in = 0;
  bool is_plain = false;
};

class Router {
 public:
  Router(const Scenario& scenario, const policy::RuleSet& rules, rte_mempool* pool)
      : pool_(pool), rules_(rules), matcher_(rules, reader_, {}) {
    forwarder_.set_pool(pool);
    policy::RuleMatcher::Sides sides{};
    for (size_t id = 0; id < links.size(); ++id) {
      add_interface(id);
      sides[link_exit(id)] = rules.side_of(std::to_string(id));
      sides[host_exit(id)] = policy::host_side;
    }
    for (const Family family : {Family::ipv4, Family::ipv6}) {
      for (size_t id = 0; id < links.size(); ++id) add_subnet(family, id);
      add_routes(family, scenario.has_large_tables);
    }
    if (scenario.has_linux_settings) add_linux_settings();
    matcher_.set_sides(sides);
    forwarder_.set_policy(scenario.has_rules ? &matcher_ : nullptr,
                          scenario.checks_reverse_path ? 0b0100101 : 0);
  }

  void take_as_burst(std::span<const Incoming> packets, bool from_host) {
    burst_.count = 0;
    for (const Incoming& packet : packets) {
      PacketBurst::Entry entry = PacketBurst::Entry::of(mbuf_of(packet), 0, {});
      if (packet.is_plain) {
        entry.kind |= kind_plain;
        entry.pool = pool_;
        describe(entry.mbuf, 0, 3, down_link, kind_arp);  // stale, as a port may leave them
      }
      burst_.add(entry);
    }
    from_host ? forwarder_.from_host(burst_) : forwarder_.from_link(burst_);
    egress_.flush();
  }

  void take_one_by_one(std::span<const Incoming> packets, bool from_host) {
    TraceRecord trace;
    for (const Incoming& packet : packets) forwarder_.follow(mbuf_of(packet), from_host, trace);
  }

  // What has left since the last call.
  Flows take_output() {
    for (auto& ring = rings_.waiting_packets; const auto* held = ring.front(); ring.pop()) {
      record_and_free(flows_, fmt::format("held for {}", held->interface),
                      to_string(held->next_hop), held->packet);
    }
    for (auto& ring = rings_.neighbour_messages; const auto* punted = ring.front(); ring.pop()) {
      flows_[fmt::format("punted from {}", punted->interface)].push_back(
          {"control", {punted->bytes.begin(), punted->bytes.begin() + punted->length}});
    }
    tables_.now = tables_.now.load() + 1s;
    return std::exchange(flows_, {});
  }

  std::vector<uint32_t> take_used_neighbours() {
    std::vector<uint32_t> used;
    for (const uint32_t index : neighbours_) {
      if (tables_.neighbours[index].used.exchange(false)) used.push_back(index);
    }
    return used;
  }

  // Those that are not 0.
  std::map<std::string, uint64_t> counters() const {
    std::map<std::string, uint64_t> all;
    const auto add = [&](const std::string& name, const auto& tally) {
      if (tally.packets.value() == 0) return;
      all[name] = tally.packets.value();
      all[name + " bytes"] = tally.bytes.value();
    };
    for (size_t id = 0; id < links.size(); ++id) {
      for (const Exit exit : {link_exit(id), host_exit(id)}) {
        add(fmt::format("received {}", exit), forwarder_.received(exit));
        add(fmt::format("sent {}", exit), egress_.sent(exit));
      }
    }
    for (size_t i = 0; i < rules_.rules().size(); ++i) {
      add("rule " + rules_.rules()[i].name, matcher_.tally_of(i));
    }
    for (size_t i = 0; i < drop_reason_count; ++i) {
      if (drops_[Drop(i)] != 0) all[std::string(name_of(Drop(i)))] = drops_[Drop(i)];
      uint64_t charged = 0;
      for (size_t id = 0; id < links.size(); ++id) {
        const uint64_t own = drops_.on(id, Drop(i));
        if (own != 0) all[fmt::format("{} on {}", name_of(Drop(i)), id)] = own;
        charged += own;
      }
      EXPECT_EQ(charged, drops_[Drop(i)]) << name_of(Drop(i));
    }
    return all;
  }

  size_t known_to_be_fast() const { return infiniband_.still_plain + ethernet_.still_plain; }

 private:
  using Kind = FibEntry::Kind;

  static IpPrefix prefix_of(Family family, uint8_t network) {
    return {address_in(family, network, 0), uint8_t(family == Family::ipv4 ? 16 : 48)};
  }

  static NextHop hop_to(InterfaceId id, uint8_t host) {
    const uint16_t mtu = host == narrow ? least_ipv6_mtu : links[id].mtu;
    if (links[id].type == LinkType::ethernet) return NextHop::ethernet({2, 0, 0, 0, id, host}, mtu);
    if (host == connecting) return NextHop::datagram(host, Qpn(id), 1500).awaiting_connection();
    return NextHop::datagram(host, Qpn(id), mtu);
  }

  void add_interface(InterfaceId id) {
    if (id == down_link) return;
    const Link& link = links[id];
    InterfaceView view{.routes = &vrfs_.at(link.vrf),
                       .mtu = link.mtu,
                       .link = link.type,
                       .has_host = id != 3,
                       .ipv4_source = address_in(Family::ipv4, link.network, gateway),
                       .ipv6_source = address_in(Family::ipv6, link.network, gateway)};
    for (size_t other = 0; other < links.size(); ++other) {
      view.isolated[other] = links[other].vrf != link.vrf || (id == 1 && other == 0);
    }
    forwarder_.set_view(id, view);
    egress_.set_outlet(link_exit(id),
                       {link.type == LinkType::ethernet ? &ethernet_ : &infiniband_});
    egress_.set_outlet(host_exit(id), {&host_});
  }

  void add_subnet(Family family, InterfaceId id) {
    const uint8_t network = links[id].network;
    RoutingDomain& vrf = vrfs_.at(links[id].vrf);
    RouteTable& routes = vrf.of(family);
    routes.set(prefix_of(family, network), {Kind::on_link, id});
    routes.set(IpPrefix::host(address_in(family, network, gateway)), Kind::local);
    for (uint8_t host = gateway + 1; host < unknown; ++host) {
      const IpAddress address = address_in(family, network, host);
      const uint32_t index = neighbours_.emplace_back(*tables_.neighbours.insert(id, address));
      vrf.peers.add(address, id, index);
      if (host != unresolved && id != down_link) tables_.neighbours[index].hop = hop_to(id, host);
    }
    routes.set(IpPrefix::host(address_in(family, network, behind_router)), via(family, id, 2));
  }

  FibEntry via(Family family, InterfaceId id, uint8_t host) const {
    const IpAddress router = address_in(family, links[id].network, host);
    return {Kind::neighbour, tables_.neighbours.reader().find(id, router)};
  }

  void add_routes(Family family, bool large) {
    for (const size_t vrf : {0, 1}) {
      const InterfaceId fabric = vrf == 0 ? 0 : 4;
      const InterfaceId uplink = vrf == 0 ? 2 : 5;
      RouteTable& routes = vrfs_.at(vrf).of(family);
      const auto set = [&](Network to, FibEntry target) {
        routes.set(prefix_of(family, to), target);
      };
      set(by_ethernet, via(family, uplink, 3));
      set(by_infiniband, via(family, fabric, 3));
      set(by_silent_router, via(family, uplink, unresolved));
      set(by_other_vrf, via(family, vrf == 0 ? 5 : 2, 2));
      set(by_kernel, Kind::kernel);
      set(blackholed, Kind::blackhole);
      set(unreachable, Kind::unreachable);

      const std::array paths{via(family, uplink, 2), via(family, uplink, 4),
                             via(family, fabric, 4)};
      const uint32_t group = *tables_.ecmp_groups.allocate();
      auto& buckets = tables_.ecmp_groups[group].neighbours;
      for (size_t i = 0; i < buckets.size(); ++i) buckets[i] = paths.at(i % 3).index();
      set(by_ecmp, {Kind::multipath, group});
    }
    RouteTable& first = vrfs_[0].of(family);
    first.set({IpAddress::any(family), 0}, via(family, 3, 2));
    for (uint32_t i = 0; large && i < RouteTable::large_from; ++i) {
      first.set(IpPrefix::host(address_in(family, 200, 0).plus(i)), Kind::blackhole);
    }
  }

  // In the first VRF. Interfaces 0 and 2 have the rules, and 1 and 3 only sysctls.
  void add_linux_settings() {
    tables_.route_attributes[1].mtu = 1400;
    plan_.local_addresses.add({gateway, 0xff});
    for (const Family family : {Family::ipv4, Family::ipv6}) {
      RuleList& rules = plan_.lists.emplace_back(ip_rules(family));
      for (const InterfaceId id : {0, 2}) plan_.links[id].rules.at(size_t(family)) = &rules;
      for (const uint8_t network : {0, 1, 2, 3, 4}) {
        local_.of(family).set(IpPrefix::host(address_in(family, network, gateway)), Kind::local);
      }
      RouteTable& routes = other_.of(family);
      routes.set({IpAddress::any(family), 0}, via(family, 2, 4).with_attributes(1));
      routes.set(prefix_of(family, 1), FibEntry(Kind::on_link, 1).with_attributes(1));
      routes.set(prefix_of(family, by_infiniband), via(family, 3, 3));
      routes.set(prefix_of(family, by_ecmp), Kind::throw_route);
    }
    plan_.has_rules = {true, true};
    plan_.has_filters = plan_.has_ipv6_mtus = true;
    plan_.links[1].ipv6_mtu = 1300;
    plan_.links[0].accepts_local = false;
    plan_.links[1].rp_filter = RoutingPlan::RpFilter::strict;
    plan_.links[3].forwards = {true, false};
    tables_.routing_plan = &plan_;
  }

  RuleList ip_rules(Family family) const {
    const auto host = [&](uint8_t network, uint8_t number) {
      return PrefixPattern(IpPrefix::host(address_in(family, network, number)));
    };
    const auto network = [&](uint8_t number) { return PrefixPattern(prefix_of(family, number)); };
    const FibEntry detour(Kind::detour, uint32_t(DetourReason::ip_rule));
    return {{.table = &local_, .local_routes = plan_.local_addresses},
            {.from = host(2, 4), .jump = 6},
            {.from = host(0, 4), .to = network(3), .verdict = Kind::prohibit},
            {.to = host(by_infiniband, 4), .table = &other_, .verdict = detour},
            {.from = host(0, 2), .table = &other_, .suppressed_length = 0},
            {.from = host(0, 2), .is_inverted = true, .table = &other_},
            {.table = vrfs_.data(), .has_local_routes = true}};
  }

  // One that is not plain is a chain, if it is long enough.
  rte_mbuf* mbuf_of(const Incoming& incoming) const {
    const Bytes bytes = incoming.packet.bytes;
    const size_t split = incoming.is_plain ? bytes.size() : std::min<size_t>(bytes.size(), 128);
    rte_mbuf* packet = make_packet(bytes.first(split), pool_);
    if (split < bytes.size()) rte_pktmbuf_chain(packet, make_packet(bytes.subspan(split), pool_));
    packet->port = incoming.in;
    packet->packet_type = incoming.packet.kind;
    return packet;
  }

  rte_mempool* pool_;
  const policy::RuleSet& rules_;
  policy::HeaderReader reader_;
  policy::RuleMatcher matcher_;
  Tables tables_{1, 0x9e3779b1};
  std::array<RoutingDomain, 2> vrfs_{
      {{tables_.trie_nodes, tables_.rcu}, {tables_.trie_nodes, tables_.rcu}}};
  RoutingDomain local_{tables_.trie_nodes, tables_.rcu};
  RoutingDomain other_{tables_.trie_nodes, tables_.rcu};
  RoutingPlan plan_;
  std::vector<uint32_t> neighbours_;
  Flows flows_;
  RecordingQueue infiniband_{flows_};
  RecordingQueue ethernet_{flows_};
  RecordingQueue host_{flows_};
  Drops drops_;
  PuntRings rings_;
  std::array<HandoffRing, 1> handoff_rings_;
  Egress egress_{0, handoff_rings_, drops_};
  Forwarder forwarder_{tables_, egress_, rings_, drops_};
  PacketBurst burst_;
};

}  // namespace ipoib::fast_path
