// One engine passes its state to the next, as in `dpdk-ipoib-ctl restart`.
#include "control/state/handover.hpp"

#include <algorithm>
#include <map>

#include "engine/site_test.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib {
namespace {

class Handover : public SiteTest {
 protected:
  // No time passes, so nothing that waits for a timer can have happened.
  static void restart(Site& site, const std::string& file = {}) {
    const std::string state = site.hand_over();
    site.start_gateway(file.empty() ? site.configuration() : file, state);
    site.settle();
  }

  static std::string replaced(std::string text, std::string_view old, std::string_view with) {
    return text.replace(text.find(old), old.size(), with);
  }

  static IpoibInterface& ipoib(Site& site, std::string_view name = "fabric0") {
    return *site.engine().topology().find(name)->ipoib;
  }

  static size_t neighbours_on(Site& site, std::string_view name) {
    return site.engine().topology().find(name)->interface->resolver().size();
  }

  static void expect_talks_at_once(Site& site, soft::HostIndex host) {
    const Instant start = site.now();
    EXPECT_TRUE(site.talks_with(host)) << "host " << host;
    EXPECT_EQ(site.now(), start) << "host " << host;
  }

  static Gid mgid_of(const IpAddress& group) {
    return multicast_mgid(group, broadcast_mgid(default_pkey));
  }
};

TEST_F(Handover, NeedsNoSubnetManager) {
  Site& site = build({.workers = 2, .with_storage = true});
  for (const Pkey pkey : {default_pkey, default_pkey, Site::storage}) site.add_host({.pkey = pkey});
  site.start_gateway();
  site.run(5s);
  for (const soft::HostIndex host : {0, 1, 2}) ASSERT_TRUE(site.talks_with(host));
  const std::vector<Qpn> old_qpns = site.fabric.qpns(0);
  site.fabric.stop_sm();

  const std::string state = site.hand_over();
  site.start_gateway(site.configuration(), state);
  site.engine().step(site.now());
  for (const char* name : {"fabric0", "storage", "uplink0"}) EXPECT_TRUE(site.is_up(name)) << name;
  EXPECT_EQ(ipoib(site, "storage").mtu(), 4092);
  EXPECT_EQ(neighbours_on(site, "uplink0"), 2U);
  site.settle();
  EXPECT_NE(site.fabric.qpns(0), old_qpns);
  for (const soft::HostIndex host : {0, 1, 2}) expect_talks_at_once(site, host);

  site.run(2min);
  restart(site);
  for (const soft::HostIndex host : {0, 1, 2}) expect_talks_at_once(site, host);
  EXPECT_EQ(site.logged(": down"), 0U);
}

TEST_F(Handover, TellsTheSaNothingAndThenConfirmsEverything) {
  Site& site = running();
  const uint64_t requests = site.fabric.sa_counts().requests;
  const size_t memberships = site.fabric.resources(0).memberships;
  const std::string state = site.hand_over();
  site.run(1s);
  EXPECT_EQ(site.fabric.sa_counts().requests, requests);
  EXPECT_EQ(site.fabric.resources(0).memberships, memberships);

  const soft::SaCounts before = site.fabric.sa_counts();
  site.start_gateway(site.configuration(), state);
  site.run(500ms);
  EXPECT_EQ(site.fabric.sa_counts().path_queries - before.path_queries, 2U);
  EXPECT_GE(site.fabric.sa_counts().joins - before.joins, memberships);
  EXPECT_FALSE(contains(site.report("groups"), "rejoining"));
  EXPECT_EQ(occurrences(site.report("neighbours"), "reachable"), 6U);
}

// A peer's entries for us are locked, having just changed.
TEST_F(Handover, PeersFollowRestartsInQuickSuccession) {
  Site& site = running();
  site.fabric.stop_sm();
  for (int i = 0; i < 3; ++i) {
    restart(site);
    for (const char* own : {"10.1.0.1", "2001:db8:1::1"}) {
      EXPECT_EQ(site.fabric.host_neighbour(0, ip(own)).value().qpn, site.fabric.qpns(0).at(0));
    }
  }
}

TEST_F(Handover, AnEngineThatNeverSteppedPassesOnAllItWasGiven) {
  Site& site = running();
  site.fabric.stop_sm();
  const std::string state = site.hand_over();
  site.start_gateway(site.configuration(), state);
  restart(site);
  expect_talks_at_once(site, 0);
}

TEST_F(Handover, ConnectionsAreClosedAndOpenedAgain) {
  Site& site = running({.workers = 2, .connected = true});
  ASSERT_TRUE(site.reaches(0, Family::ipv4, 9000));
  ASSERT_EQ(site.fabric.host(0).connections_accepted, 1U);
  site.fabric.stop_sm();
  const std::string state = save_state(site.engine());
  prepare_handover(site.engine());
  site.fabric.advance(site.now());
  EXPECT_EQ(site.fabric.host(0).connections_accepted, 0U);
  EXPECT_EQ(site.fabric.host(0).connections_opened, 0U);

  site.hand_over();
  site.start_gateway(site.configuration(), state);
  site.settle();
  EXPECT_TRUE(site.reaches(0, Family::ipv4, 9000));
  EXPECT_TRUE(site.is_reached_by(0, Family::ipv6, 9000));
  EXPECT_TRUE(site.talks_with(1));
}

TEST_F(Handover, GroupsAreHeardUntilNobodyAsksForThemAgain) {
  Site& site = running();
  const IpAddress kept = ip("239.1.1.1");
  const IpAddress dropped = ip("239.1.1.2");
  for (const IpAddress& group : {kept, dropped}) ipoib(site).join(group);
  site.run(1s);
  const size_t attachments = site.fabric.resources(0).attachments;
  restart(site);
  EXPECT_EQ(site.fabric.resources(0).attachments, attachments);
  site.run(1s);
  ipoib(site).join(kept);
  site.run(fabric::Groups::idle_interval);
  EXPECT_EQ(site.fabric.resources(0).attachments, attachments - 1);
  EXPECT_EQ(site.fabric.join_state(0, mgid_of(kept)), join_state::full | join_state::non_member);
  EXPECT_EQ(site.fabric.join_state(0, mgid_of(dropped)), join_state::full);
}

TEST_F(Handover, FollowsWhatChangedOnTheFabricMeanwhile) {
  const std::vector<std::function<void(Site&)>> changes{
      [](Site& site) { site.fabric.change_lid(0); }, [](Site& site) { site.fabric.move_sm(); },
      [](Site& site) { site.fabric.move_pkey(0, default_pkey); },
      [](Site& site) { site.fabric.change_host_lid(0); },
      [](Site& site) { site.fabric.add_partition({.mtu = 4096, .qkey = 7}); }};
  Site& site = running();
  for (const auto& change : changes) {
    const std::string state = site.hand_over();
    change(site);
    site.start_gateway(site.configuration(), state);
    site.run(300ms);  // the first announcement is lost if the SA has forgotten us
    EXPECT_TRUE(site.talks_with(0)) << &change - changes.data();
    EXPECT_TRUE(site.admits_newcomer()) << &change - changes.data();
  }
}

TEST_F(Handover, APortThatWentDownMeanwhileMustJoinAgain) {
  Site& site = running();
  const std::string state = site.hand_over();
  site.fabric.set_link(0, false);
  site.start_gateway(site.configuration(), state);
  site.run(1s);
  site.fabric.set_sa_mood(soft::SaMood::silent);
  site.fabric.set_link(0, true);
  site.run(2s);
  EXPECT_FALSE(site.is_up());
  site.fabric.set_sa_mood(soft::SaMood::answering);
  EXPECT_TRUE(site.within(3s, [&] { return site.talks_with(0); }));
}

// A new process has a new embedded fabric.
TEST_F(Handover, WorksOnANewFabricWithItsHostsInAnotherOrder) {
  const auto add_hosts = [](Site& site, std::initializer_list<uint32_t> numbers) {
    for (const uint32_t number : numbers) {
      site.add_host({.ipv4 = IpPrefix::host(ip("10.1.0.1").plus(number)),
                     .ipv6 = IpPrefix::host(ip("2001:db8:1::1").plus(number))});
    }
  };
  Site& first = build();
  add_hosts(first, {1, 2, 3});
  first.start_gateway();
  first.run(5s);
  for (const soft::HostIndex host : {0, 1, 2}) ASSERT_TRUE(first.talks_with(host));
  const std::string state = first.hand_over();

  Site& site = build();
  add_hosts(site, {1, 3, 4});
  site.start_gateway(site.configuration(), state);
  // These hosts do not know us yet, and must find us in our groups to answer.
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Packet ping(64);
    const Echo echo{.source = Site::station(family), .destination = site.address_of(0, family)};
    ping.resize(echo.write(ping));
    site.ethernet.send(ping);
  }
  site.settle();
  EXPECT_EQ(site.at_ethernet.size(), 2U);
  site.run(2 * Site::step);
  for (const soft::HostIndex host : {0, 1, 2}) EXPECT_TRUE(site.talks_with(host)) << host;
}

TEST_F(Handover, NothingGoesToAnotherLinkNameOrVrf) {
  Site& site = running();
  site.fabric.add_partition({.pkey = Site::storage});
  site.fabric.stop_sm();
  const std::string state = site.hand_over();
  const auto restored = [&](std::string_view old, std::string_view with, std::string_view name) {
    if (site.is_running()) site.hand_over();
    site.start_gateway(replaced(site.configuration(), old, with), state);
    site.run(100ms);
    const Topology::Member& member = *site.engine().topology().find(name);
    return member.interface->resolver().size() > 0 || (member.ipoib && site.is_up(name));
  };
  EXPECT_FALSE(restored("pkey = 0x7fff", "pkey = 2", "fabric0"));
  EXPECT_EQ(neighbours_on(site, "uplink0"), 2U);
  EXPECT_FALSE(restored("'soft0'", "'soft1'", "fabric0"));
  EXPECT_FALSE(restored("'fabric0'", "'other'", "other"));
  EXPECT_FALSE(restored("'fabric0'", "'fabric0'\nvrf = 'red'", "fabric0"));
  EXPECT_FALSE(restored("'uplink0'", "'uplink0'\nvlan = 7", "uplink0"));
  EXPECT_FALSE(restored("'uplink0'", "'uplink0'\nvrf = 'red'", "uplink0"));
  EXPECT_TRUE(restored("'datagram'", "'connected'", "fabric0"));
  EXPECT_TRUE(site.talks_with(0));
}

TEST_F(Handover, StaysOnTheBackupPort) {
  Site& site = running({.fabric0_keys = "backup_device = 'soft1'\n"});
  site.fabric.set_link(0, false);
  ASSERT_TRUE(site.within(5s, [&] { return site.talks_with(0); }));
  site.fabric.set_link(0, true);
  site.run(2s);
  site.fabric.stop_sm();
  restart(site);
  EXPECT_EQ(ipoib(site).device(), name_of(site.fabric.find({"soft1"})));
  expect_talks_at_once(site, 0);
}

TEST_F(Handover, StaysInThePartitionThatItChose) {
  constexpr Pkey cluster{5};
  Site& site = build();
  site.fabric.add_partition({.has_broadcast_group = false});
  site.fabric.move_pkey(0, default_pkey);
  site.fabric.add_partition({.pkey = cluster});
  site.add_host({.pkey = cluster});
  const std::string file = replaced(site.configuration(), "pkey = 0x7fff\n", "");
  site.start_gateway(file);
  site.run(10s);
  ASSERT_TRUE(site.talks_with(0));
  site.fabric.stop_sm();
  restart(site, file);
  EXPECT_EQ(ipoib(site).pkey(), cluster);
  expect_talks_at_once(site, 0);

  restart(site);
  EXPECT_EQ(ipoib(site).pkey(), default_pkey);
  EXPECT_EQ(neighbours_on(site, "fabric0"), 0U);
}

TEST_F(Handover, FlowsKeepTheirRoutersAndAvoidADeadOne) {
  Site& site =
      running({.more = "[[route]]\nto = '0.0.0.0/0'\nvia = ['198.51.100.2', '198.51.100.11']\n"});
  const auto routers_by_flow = [&] {
    site.at_ethernet.clear();
    for (uint16_t port = 0; port < 40; ++port) {
      site.fabric.host_send(0, udp(site.address_of(0), ip("192.0.2.9"), 64, 0, port));
      site.settle();
    }
    std::map<uint16_t, MacAddress> routers;
    for (const auto& arrival : site.at_ethernet) routers[load<Be16>(&arrival.ip[20])] = arrival.to;
    return routers;
  };
  ASSERT_LT(routers_by_flow().size(), 40U);
  site.run(5s);
  const auto before = routers_by_flow();
  ASSERT_EQ(before.size(), 40U);
  restart(site);
  EXPECT_EQ(routers_by_flow(), before);

  site.ethernet.stations.insert(ip("198.51.100.11"));
  site.run(3s);
  const auto spread = routers_by_flow();
  EXPECT_NE(spread, before);
  restart(site);
  EXPECT_EQ(routers_by_flow(), spread);
}

TEST_F(Handover, TheQueuesAreNotTestedAgain) {
  for (const bool is_faulty : {false, true}) {
    Site& site = build({.fabric = {.ports = {{.ignores_doorbells = is_faulty}}}});
    // So that a test takes several steps, as on an adapter. Such rings need no doorbell.
    if (!is_faulty) site.fabric.serve_rings_in_steps();
    site.start_gateway();
    site.run(5s);
    const std::string state = site.hand_over();
    site.start_gateway(site.configuration(), state);
    site.engine().step(site.now());
    EXPECT_TRUE(site.is_up()) << is_faulty;
    EXPECT_EQ(site.queues(), is_faulty ? "verbs" : "direct");
  }
}

TEST_F(Handover, KeepsDraining) {
  Site& site = running();
  site.engine().topology().set_draining(true);
  restart(site);
  EXPECT_TRUE(site.engine().topology().is_draining());
}

TEST_F(Handover, ALargeTableComesInBatchesAndOnDemand) {
  constexpr uint32_t count = 49'000;
  Site& site = running();
  site.fabric.stop_sm();
  SavedState state = parse_state(site.hand_over()).value();
  SavedInterface& saved = *std::ranges::find(state.interfaces, "fabric0", &SavedInterface::name);
  std::vector<PathRecord>& paths = saved.ipoib.value().paths;
  for (uint32_t i = 0; i < count; ++i) {
    PathRecord path = paths.front();
    path.dgid = Gid::of(Guid{0xf000'0000'0000'0000 + i});
    path.dlid = Lid(100 + i);
    paths.push_back(path);
    saved.neighbours.push_back(
        {ip("2001:db8:1::1:0").plus(i), IpoibAddress{0, Qpn{9}, path.dgid}, 2min, 2min});
  }
  site.start_gateway(site.configuration(), encode_state(state));
  site.engine().step(site.now());
  EXPECT_LT(neighbours_on(site, "fabric0"), count / 10);
  ipoib(site).resolve(site.address_of(0));
  EXPECT_TRUE(ipoib(site).next_hops().find(site.address_of(0)).is_resolved());

  restart(site);
  site.run(300ms);
  EXPECT_EQ(neighbours_on(site, "fabric0"), count + 4);
  EXPECT_EQ(ipoib(site).link()->peers.paths().list_missing().size(), 0U);
  EXPECT_TRUE(site.talks_with(0));
}

TEST_F(Handover, AnUnknownVersionIsLeftUnread) {
  Site& site = running();
  const std::string state = replaced(site.hand_over(), R"("version":1)", R"("version":2)");
  site.start_gateway(site.configuration(), state);
  EXPECT_EQ(site.logged("left unread: its version is 2"), 1U);
  site.run(100ms);
  EXPECT_EQ(neighbours_on(site, "fabric0"), 0U);
  EXPECT_TRUE(site.talks_with(0));
}

TEST_F(Handover, DamagedStateIsLeftUnread) {
  Site& site = running();
  const std::string state = save_state(site.engine());
  for (size_t size = 0; size < state.size(); ++size) {
    EXPECT_FALSE(parse_state(state.substr(0, size))) << size;
  }
  EXPECT_EQ(site.logged("left unread"), state.size());
  EXPECT_FALSE(parse_state(replaced(state, R"("paths":[)", R"("paths":[99999)")));
  EXPECT_FALSE(parse_state(std::string(100'000, '[') + '\n'));
  EXPECT_EQ(encode_state(parse_state(state).value()), state);
}

}  // namespace
}  // namespace ipoib
