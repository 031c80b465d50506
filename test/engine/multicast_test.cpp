#include "engine/site_test.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib {
namespace {

using Type = GroupRecord::Type;

class MulticastRouting : public SiteTest, public testing::WithParamInterface<Family> {
 protected:
  static IpAddress pick(std::string_view ipv4, std::string_view ipv6) {
    return ip(GetParam() == Family::ipv4 ? ipv4 : ipv6);
  }

  // Host 0 is on fabric0 and host 1 on storage.
  void start(std::string_view downstream = "['fabric0', 'storage']") {
    site =
        &build({.with_storage = true,
                .more = fmt::format("[[multicast_proxy]]\nupstream = 'uplink0'\ndownstream = {}\n",
                                    downstream)});
    site->add_host();
    site->add_host({.pkey = Site::storage});
    site->start_gateway();
    site->run(5s);
  }

  void report(soft::HostIndex host, const GroupRecord& record, uint8_t version = 3) {
    site->fabric.host_join(host, record.group);
    site->run(50ms);
    site->fabric.host_send(host, MembershipMessage{reporter, version, {}, {record}}.write());
    site->run(50ms);
  }

  void from_station(const Packet& packet) {
    site->ethernet.send(packet, 0, MacAddress::of_group(destination_of(packet)));
  }

  static bool is_data(const Packet& packet) { return !is_membership_message(packet); }
  size_t at_host(soft::HostIndex host) const {
    return std::ranges::count_if(
        site->at_hosts, [&](const auto& one) { return one.host == host && is_data(one.ip); });
  }
  size_t upstream() const {
    return std::ranges::count_if(site->at_ethernet,
                                 [](const auto& one) { return is_data(one.ip); });
  }
  bool comes_down(const IpAddress& to, const IpAddress& from = Site::station(GetParam())) {
    site->at_hosts.clear();
    from_station(udp(from, to));
    site->run(50ms);
    return at_host(0) == 1;
  }
  bool goes_up(const Packet& packet) {
    site->at_ethernet.clear();
    site->fabric.host_send(0, packet);
    site->run(50ms);
    return upstream() == 1;
  }
  Packet from_host() const { return udp(site->address_of(0, GetParam()), group); }
  // Since the last call.
  bool reported(const GroupRecord& record, uint8_t version = 3) {
    return std::ranges::any_of(std::exchange(site->at_ethernet, {}), [&](const auto& arrival) {
      const auto message = MembershipMessage::parse(arrival.ip);
      return message && message->version == version && message->records == std::vector{record};
    });
  }

  Site* site = nullptr;
  IpAddress group = pick("239.1.1.1", "ff05::1:1");
  IpAddress reporter = pick("10.1.0.2", "fe80::99");
};

TEST_P(MulticastRouting, FlowsDownOnlyWhileSomebodyListens) {
  start();
  site->fabric.host_join(0, group);
  EXPECT_FALSE(comes_down(group));
  EXPECT_EQ(site->dropped(Drop::no_listener), 1);
  report(0, {Type::to_exclude, group});
  report(1, {Type::is_exclude, group}, 2);
  EXPECT_TRUE(reported({Type::to_exclude, group}));
  ASSERT_TRUE(comes_down(group));
  EXPECT_EQ(at_host(1), 1);
  EXPECT_EQ(site->at_hosts.back().ip[GetParam() == Family::ipv4 ? 8 : 7], 63);

  report(0, {Type::to_include, group});
  site->run(3s);
  EXPECT_FALSE(comes_down(group));
  EXPECT_EQ(at_host(1), 1);
  EXPECT_FALSE(reported({Type::to_include, group}));
  site->run(260s);
  EXPECT_TRUE(reported({Type::to_include, group}));
}

TEST_P(MulticastRouting, FlowsBothWaysAtOnceAfterARestartWithNoSubnetManager) {
  start();
  report(0, {Type::to_exclude, group});
  ASSERT_TRUE(comes_down(group));
  site->fabric.stop_sm();
  const std::string state = site->hand_over();
  site->start_gateway(site->configuration(), state);
  site->settle();
  EXPECT_TRUE(comes_down(group));
  EXPECT_TRUE(goes_up(from_host()));
  site->run(1min);
  EXPECT_TRUE(goes_up(from_host()));
  site->run(200s);
  EXPECT_FALSE(comes_down(group));
}

TEST_P(MulticastRouting, KeepsToTheSourcesAskedFor) {
  start();
  const IpAddress specific = pick("232.1.1.1", "ff35::8000:1");
  report(0, {Type::to_exclude, specific});
  report(0, {Type::allow, specific, {Site::station(GetParam())}});
  EXPECT_TRUE(reported({Type::to_include, specific, {Site::station(GetParam())}}));
  EXPECT_TRUE(comes_down(specific));
  EXPECT_FALSE(comes_down(specific, Site::station(GetParam()).plus(1)));
}

TEST_P(MulticastRouting, FlowsUpButNotToAnotherPartition) {
  start();
  report(1, {Type::to_exclude, group});
  site->fabric.host_join(0, group);
  site->run(50ms);
  EXPECT_TRUE(goes_up(from_host()));
  EXPECT_EQ(at_host(1), 0);
  EXPECT_EQ(site->fabric.join_state(0, multicast_mgid(group, broadcast_mgid(default_pkey))), 2);
}

TEST_P(MulticastRouting, ObeysHopLimitScopeAndReversePath) {
  start();
  report(0, {Type::to_exclude, group});
  Packet last_hop = from_host();
  last_hop[GetParam() == Family::ipv4 ? 8 : 7] = 1;
  EXPECT_FALSE(goes_up(GetParam() == Family::ipv4 ? with_checksum(last_hop) : last_hop));
  EXPECT_EQ(site->dropped(Drop::ttl_expired), 1);
  EXPECT_FALSE(goes_up(udp(Site::station(GetParam()), group)));
  EXPECT_FALSE(comes_down(group, site->address_of(0, GetParam())));
  EXPECT_EQ(site->dropped(Drop::reverse_path), 2);
  const IpAddress on_link = pick("224.0.0.251", "ff02::fb");
  report(0, {Type::to_exclude, on_link});
  EXPECT_FALSE(comes_down(on_link));
}

TEST_P(MulticastRouting, YieldsToALowerQuerierUntilItFallsSilent) {
  start();
  report(0, {Type::to_exclude, group});
  const GroupQuery query{IpAddress::any(GetParam()), 1s, 10s};
  site->fabric.host_send(0, MembershipMessage{pick("10.0.0.9", "fe80::1"), 3, query}.write());
  site->run(50ms);
  EXPECT_FALSE(comes_down(group));
  EXPECT_FALSE(goes_up(from_host()));
  EXPECT_EQ(site->dropped(Drop::not_querier), 2);
  site->run(27s);
  EXPECT_TRUE(comes_down(group));
}

TEST_P(MulticastRouting, AnswersTheUpstreamQuerier) {
  start();
  report(0, {Type::to_exclude, group});
  site->run(2s);
  site->at_ethernet.clear();
  from_station(MembershipMessage{reporter, 3, GroupQuery{IpAddress::any(GetParam()), 1s}}.write());
  site->run(1s);
  EXPECT_TRUE(reported({Type::is_exclude, group}));
}

TEST_P(MulticastRouting, WorksWithInfinibandUpstream) {
  site = &running({.more = "[[multicast_proxy]]\nupstream = 'fabric0'\ndownstream = 'uplink0'\n"});
  from_station(MembershipMessage{reporter, 3, {}, {{Type::to_exclude, group}}}.write());
  site->run(100ms);
  EXPECT_TRUE(goes_up(from_host()));
  site->fabric.host_join(0, group);
  EXPECT_TRUE(comes_down(group));
}

TEST_P(MulticastRouting, RulesDecideForEachInterface) {
  start();
  report(0, {Type::to_exclude, group});
  report(1, {Type::to_exclude, group});
  site->reload(site->configuration() + "[[rule]]\nname = 'r'\nout = 'storage'\naction = 'drop'\n");
  EXPECT_TRUE(comes_down(group));
  EXPECT_EQ(at_host(1), 0);
  EXPECT_TRUE(contains(site->report("rules"), R"("dropped":1)"));
}

TEST_P(MulticastRouting, ASweepFindsAGroupThatNoTrapToldOf) {
  site = &running();
  site->fabric.host_join(0, group);
  site->run(1s);
  site->reload(site->configuration() +
               "[[multicast_proxy]]\nupstream = 'uplink0'\ndownstream = 'fabric0'\n");
  site->run(4s);
  EXPECT_TRUE(goes_up(from_host()));
  site->reload(site->configuration());
  site->run(1s);
  EXPECT_EQ(site->fabric.join_state(0, multicast_mgid(group, broadcast_mgid(default_pkey))), 0);
}

TEST_P(MulticastRouting, RoutesOnlyTheListedGroupsAndSurvivesAReload) {
  start("'fabric0'\ngroups = ['239.1.1.1', 'ff05::1:0/127']");
  report(0, {Type::to_exclude, group});
  report(0, {Type::to_exclude, group.plus(1)});
  site->reload(site->configuration());
  EXPECT_TRUE(comes_down(group));
  EXPECT_FALSE(comes_down(group.plus(1)));
}

INSTANTIATE_TEST_SUITE_P(Both, MulticastRouting, testing::Values(Family::ipv4, Family::ipv6));

}  // namespace
}  // namespace ipoib
