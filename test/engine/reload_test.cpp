// Reloads that remove interfaces: nothing may still point at one, or pass for its successor.
#include <fmt/core.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "control/engine.hpp"
#include "ctl/drops.hpp"
#include "engine/site_test.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

using Reload = SiteTest;

std::string vlan(uint16_t number, std::string_view vrf = "", std::string_view address = "") {
  std::string toml = fmt::format("[[ethernet]]\nname = 'eth{0}'\ndevice = '{1}'\nvlan = {0}\n",
                                 number, EthernetPeers::device);
  if (!vrf.empty()) toml += fmt::format("vrf = '{}'\n", vrf);
  if (!address.empty()) toml += fmt::format("addresses = ['{}']\n", address);
  return toml + "host = false\n";
}

std::string vlans(uint16_t first, uint16_t count) {
  std::string toml;
  for (uint16_t i = 0; i < count; ++i) toml += vlan(first + i);
  return toml;
}

Interface& named(Site& site, std::string_view name) {
  return *site.engine().topology().find(name)->interface;
}

// Uses up every ID that is free, so that the next interface gets that of the next to be removed.
void turn_ids_full_circle(Site& site, const std::string& kept, InterfaceId next) {
  for (uint16_t number = 3000;; ++number) {
    site.reload(kept + vlan(number));
    const auto after = InterfaceId(named(site, fmt::format("eth{}", number)).id() + 1);
    site.reload(kept);
    InterfaceId free = after;
    while (free != next && site.engine().topology().find(free) != nullptr) ++free;
    if (free == next) return;
  }
}

// As `ip route add vrf FROM PREFIX dev TO` does.
void leak(Site& site, std::string_view from, const IpPrefix& prefix,
          const std::vector<RouteHop>& hops) {
  Topology& topology = site.engine().topology();
  topology.vrf_of(named(site, from))
      .set(prefix, {.source = RouteSource::kernel, .via = topology.next_hop_groups().get(hops)});
}

// For host 0, and enough for the workers to meet some at every stage of the next reload.
void queue_packets_on(Site& site, uint16_t vlan) {
  for (int i = 0; i < 1000; ++i) site.ethernet.send(udp(Site::station(), site.address_of(0)), vlan);
}

TEST_F(Reload, OldAndNewInterfacesMayOutnumberTheIds) {
  Site& site = running({.more = vlans(1, 200)});
  const std::string base = site.configuration().substr(0, site.configuration().find(vlan(1)));
  for (const uint16_t added : {53, 54, 55, 246}) {
    site.reload(site.configuration());
    site.reload(base + vlan(1000, "red", "198.51.100.1/24") + vlans(1001, added) +
                vlan(2000, "blue", "10.9.0.1/24"));
    for (const Topology::Member& member : site.engine().topology().members()) {
      ASSERT_EQ(site.engine().topology().find(member.id), member.interface) << added;
    }
    site.at_hosts.clear();
    site.ethernet.send(udp(Site::station(), site.address_of(0)), 1000);
    site.run(100ms);
    EXPECT_TRUE(site.at_hosts.empty());
    EXPECT_TRUE(site.talks_with(0));
  }
}

TEST_F(Reload, WhatChangesEveryInterfaceTakesSeveralSteps) {
  Site& site = running({.more = vlans(1, 200)});
  const Workers& workers = site.engine().context().workers();
  // The VLANs have no address, and so borrow this one.
  named(site, "fabric0").add_address({ip("10.0.0.1"), 24});
  const uint64_t at_first = workers.posts();
  site.engine().step(site.now());
  EXPECT_LT(workers.posts() - at_first, 50U);
  site.run(100ms);
  EXPECT_GT(workers.posts() - at_first, 200U);
}

TEST_F(Reload, APacketThatWaitsDoesNotPassToTheNextHolderOfItsInterfacesId) {
  Site& site = running({.more = vlan(11, "red", "10.8.0.1/24")});
  const std::string with_red = site.configuration() + vlan(10, "red", "198.51.100.1/24");
  site.reload(with_red);
  const InterfaceId id = named(site, "eth10").id();
  turn_ids_full_circle(site, with_red, id);
  site.run(100ms);
  site.ethernet.send(udp(Site::station(), ip("10.8.0.9")), 10);
  site.settle();
  ASSERT_TRUE(site.engine().context().held().has(named(site, "eth11").id(), ip("10.8.0.9")));

  site.reload(site.configuration() + vlan(10, "blue", "198.51.100.1/24"));
  ASSERT_EQ(named(site, "eth10").id(), id);
  site.at_ethernet.clear();
  site.run(10s);
  // It would be an ICMP error in blue, which quotes red's packet.
  EXPECT_TRUE(site.at_ethernet.empty());
}

TEST_F(Reload, AnUnreadPuntDoesNotPassToTheNextHolderOfItsInterfacesId) {
  Site& site = running({.full_size = true, .more = vlan(11, "red", "10.8.0.1/24")});
  const std::string with_red = site.configuration() + vlan(10, "red", "198.51.100.1/24");
  site.reload(with_red);
  const InterfaceId id = named(site, "eth10").id();
  turn_ids_full_circle(site, with_red, id);
  site.run(100ms);
  // More than the control core reads before the new interface is up.
  for (int i = 0; i < 400; ++i) {
    site.ethernet.send(udp(ip("10.8.0.2"), Site::station()), 11);
    site.engine().context().workers().turn();
  }
  ASSERT_EQ(site.engine().context().workers()[0].rings().waiting_packets.size(), 400U);

  site.reload(site.configuration() + vlan(10, "blue", "198.51.100.1/24"));
  ASSERT_EQ(named(site, "eth10").id(), id);
  site.at_ethernet.clear();
  site.run(10s);
  EXPECT_TRUE(site.at_ethernet.empty());
}

TEST_F(Reload, ANewInterfaceReachesNothingUntilItsIsolationIsKnown) {
  Site& site = running({.full_size = true, .more = vlan(11, "red", "10.8.0.1/24")});
  leak(site, "eth11", {site.address_of(0), 32}, {{&named(site, "fabric0")}});
  site.at_hosts.clear();
  queue_packets_on(site, 10);
  site.reload(site.configuration() + vlan(10, "red", "198.51.100.1/24"));
  site.run(100ms);
  EXPECT_GT(site.dropped(Drop::partition_isolation), 0U);
  EXPECT_TRUE(site.at_hosts.empty());
}

TEST_F(Reload, ANewInterfaceDoesNotGetTheRulesOfItsIdsLastHolder) {
  Site& site = running({.full_size = true});
  const std::string before =
      site.configuration() + vlan(10) + "[[rule]]\nname = 'all'\naction = 'count'\n";
  site.reload(before);
  const InterfaceId id = named(site, "eth10").id();
  turn_ids_full_circle(site, before, id);
  site.at_hosts.clear();
  queue_packets_on(site, 12);
  std::string moved = vlan(10);
  moved.replace(moved.find("vlan = 10"), std::strlen("vlan = 10"), "vlan = 12");
  site.reload(site.configuration() + moved +
              "[[rule]]\nname = 'shut'\naction = 'drop'\nin = 'eth10'\n");
  ASSERT_EQ(named(site, "eth10").id(), id);
  site.run(100ms);
  EXPECT_GT(site.dropped(Drop::rule), 0U);
  EXPECT_TRUE(site.at_hosts.empty());
}

TEST_F(Reload, DropsAreGivenByInterfaceAndANewOneCountsFromZero) {
  Site& site = running();
  const std::string with_red = site.configuration() + vlan(10, "red", "198.51.100.1/24");
  site.reload(with_red);
  const InterfaceId id = named(site, "eth10").id();
  const auto send_unrouted = [&](uint16_t tag, int count) {
    for (int i = 0; i < count; ++i) site.ethernet.send(udp(Site::station(), ip("192.0.2.9")), tag);
    site.run(100ms);
  };
  const auto no_route = [&] {
    const api::Json rows = api::Json::parse(site.report("drops"));
    return *std::find_if(rows.begin(), rows.end(),
                         [](const api::Json& row) { return row["reason"] == "no_route"; });
  };
  site.run(100ms);
  send_unrouted(10, 3);
  send_unrouted(0, 2);
  turn_ids_full_circle(site, with_red, id);
  EXPECT_EQ(ctl::render_drops(api::Json::array({no_route()})),
            "REASON    PACKETS  MEANING\n"
            "no_route        5  No route to its destination\n"
            "\n"
            "INTERFACE  REASON    PACKETS\n"
            "eth10      no_route        3\n"
            "uplink0    no_route        2\n");
  const InterfaceCounters& counters = site.engine().counters();
  ASSERT_GE(counters.received(link_exit(id)).packets, 3U);
  ASSERT_GE(counters.sent(link_exit(id)).packets, 3U);

  site.reload(site.configuration() + vlan(10, "blue"));
  ASSERT_EQ(named(site, "eth10").id(), id);
  EXPECT_EQ(counters.received(link_exit(id)).bytes, 0U);
  EXPECT_LT(counters.sent(link_exit(id)).packets, 3U) << "it may have announced itself";
  site.run(100ms);
  send_unrouted(10, 1);
  EXPECT_EQ(no_route()["packets"], 6);
  EXPECT_EQ(no_route()["interfaces"], (api::Json{{"uplink0", 2}, {"eth10", 1}}));
}

TEST_F(Reload, ADriversDropsAreChargedToTheInterfaceThatThePacketCameIn) {
  Site& site = running({.with_storage = true, .full_size = true, .more = vlan(10)});
  const soft::HostIndex stored = site.add_host({.pkey = Site::storage});
  ASSERT_TRUE(site.talks_with(stored));
  const auto dropped = [&](std::string_view name, Drop reason) {
    return site.engine().counters().dropped(named(site, name).id(), reason);
  };
  Packet frame(64);
  store(frame.data(), EthernetHeader{MacAddress::broadcast(), {{2}}, uint16_t(EtherType::vlan)});
  store(&frame[sizeof(EthernetHeader)], std::array<Be16, 2>{10, 0x88b5});
  site.ethernet.send_frame(frame);
  site.settle();
  EXPECT_EQ(dropped("eth10", Drop::unknown_ether_type), 1U);

  // Nobody takes frames off the Ethernet.
  for (int i = 0; i < 5000 && site.dropped(Drop::send_queue_full) < 10; ++i) {
    site.fabric.host_send(stored, udp(site.address_of(stored), Site::station()));
    site.fabric.advance(site.now());
    site.engine().context().workers().turn();
  }
  EXPECT_EQ(dropped("storage", Drop::send_queue_full), 10U);
}

TEST_F(Reload, RoutesOfEveryVrfForgetARemovedInterface) {
  Site& site = running({.more = vlan(10, "red", "10.7.0.1/24") + vlan(11, "red", "10.8.0.1/24")});
  const std::string with_blue = site.configuration() + vlan(20, "blue", "10.9.0.1/24");
  site.reload(with_blue);
  const RouteHop by_blue{&named(site, "eth20"), ip("10.9.0.2")};
  const IpPrefix single{ip("203.0.113.0"), 25};
  const IpPrefix multipath{ip("203.0.113.128"), 25};
  for (const std::string_view from : {"eth10", "uplink0"}) {
    leak(site, from, single, {by_blue});
    leak(site, from, multipath, {by_blue, {&named(site, "eth11"), ip("10.8.0.2")}});
  }
  site.reload(site.configuration());
  for (const std::string_view from : {"eth10", "uplink0"}) {
    const auto& routes = site.engine().topology().vrf_of(named(site, from)).routes();
    EXPECT_FALSE(routes.contains(single)) << from;
    const std::vector<RouteHop>& hops = routes.at(multipath).at(0).via->hops();
    ASSERT_EQ(hops.size(), 1U) << from;
    EXPECT_EQ(hops[0].interface, &named(site, "eth11"));
  }
  site.run(5s);
}

}  // namespace
}  // namespace ipoib
