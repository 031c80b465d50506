// One test or more for each kind of failure that is usually cured by bouncing the interface.
#include "engine/site_test.hpp"
#include "protocol/wire/nd.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib {
namespace {

using Recovery = SiteTest;
using soft::Traps;

uint64_t requests_in(Site& site, Duration duration) {
  const uint64_t before = site.fabric.sa_counts().requests;
  site.run(duration);
  return site.fabric.sa_counts().requests - before;
}

// Keeps traffic going both ways, and counts what does not arrive.
unsigned losses_in(Site& site, Duration duration, soft::HostIndex host = 0) {
  unsigned losses = 0;
  for (const Instant end = site.now() + duration; site.now() < end; site.run(50ms)) {
    losses += unsigned(!site.talks_with(host));
  }
  return losses;
}

bool resumes_within(Site& site, Duration limit, soft::HostIndex host = 0) {
  return site.within(limit, [&] { return site.talks_with(host); });
}

Gid solicited_group(const IpAddress& address) {
  return multicast_mgid(solicited_node(address), broadcast_mgid(default_pkey));
}

TEST_F(Recovery, AnAbsentBroadcastGroupIsNeitherInventedNorHammered) {
  Site::Options options;
  options.fabric.partitions[0].has_broadcast_group = false;
  Site& site = build(options);
  site.start_gateway();
  site.run(2s);
  const uint64_t requests = requests_in(site, 60s);
  EXPECT_GE(requests, 30U);
  EXPECT_LE(requests, 60U);
  EXPECT_EQ(site.fabric.group_count(), 0U);
  EXPECT_EQ(site.logged("cannot join the broadcast group"), 1U);
  EXPECT_TRUE(contains(site.report("status"), "ipoib"));
  site.fabric.add_partition({});
  EXPECT_TRUE(site.within(2s, [&] { return site.is_up(); }));
}

TEST_F(Recovery, APortBelowTheGroupsRateIsToldSoOnce) {
  Site::Options options;
  options.fabric.ports[0].rate = 2;
  Site& site = build(options);
  site.start_gateway();
  EXPECT_LE(requests_in(site, 60s), 70U);
  EXPECT_FALSE(site.is_up());
  EXPECT_EQ(site.logged("rate"), 1U);
}

TEST_F(Recovery, WithNoMulticastLidLeftTheOtherGroupsStillWork) {
  Site& site = build();
  site.add_host();
  site.fabric.set_multicast_lids(site.fabric.group_count());
  site.start_gateway();
  site.run(2s);
  const Gid own = solicited_group(ip("2001:db8:1::1"));
  EXPECT_FALSE(site.fabric.has_group(own));
  EXPECT_TRUE(site.reaches(0, Family::ipv4));
  EXPECT_TRUE(site.reaches(0, Family::ipv6));
  EXPECT_LE(requests_in(site, 60s), 200U);
  site.fabric.set_multicast_lids(100);
  EXPECT_TRUE(site.within(40s, [&] { return site.fabric.has_group(own); }));
}

TEST_F(Recovery, GroupsMayShareAnMlidAndIdleOnesAreLeft) {
  Site& site = running({.fabric = {.share_solicited_node_mlids = true}}, 3);
  const Gid group = solicited_group(site.address_of(2, Family::ipv6));
  EXPECT_EQ(site.fabric.join_state(0, group), join_state::send_only_non_member);
  site.run(70s);
  EXPECT_EQ(site.fabric.join_state(0, group), 0);
  EXPECT_TRUE(site.admits_newcomer());
}

TEST_F(Recovery, ANewSubnetManagerCostsNoUnicast) {
  Site& site = running();
  site.fabric.stop_sm();
  EXPECT_EQ(losses_in(site, 20s), 0U);
  const uint64_t queries = site.fabric.sa_counts().path_queries;
  site.fabric.move_sm();
  EXPECT_EQ(losses_in(site, 3s), 0U);
  EXPECT_EQ(site.fabric.sa_counts().path_queries, queries + 2);
  EXPECT_TRUE(site.admits_newcomer());
  site.fabric.restart_sm();
  EXPECT_EQ(losses_in(site, 1s), 0U);
  EXPECT_TRUE(site.admits_newcomer());
  EXPECT_LE(site.log.size(), 12U);
}

class ReluctantSa : public SiteTest, public testing::WithParamInterface<soft::SaMood> {};

TEST_P(ReluctantSa, IsAskedGentlyUntilItAnswers) {
  Site& site = build();
  site.add_host();
  site.fabric.set_sa_mood(GetParam());
  site.start_gateway();
  EXPECT_LE(requests_in(site, 600s), 2 * 600U);
  EXPECT_LE(site.log.size(), 6U);
  site.fabric.set_sa_mood(soft::SaMood::answering);
  EXPECT_TRUE(resumes_within(site, 3s));
}

INSTANTIATE_TEST_SUITE_P(Recovery, ReluctantSa,
                         testing::Values(soft::SaMood::silent, soft::SaMood::busy,
                                         soft::SaMood::unaware_of_ports));

TEST_F(Recovery, AForgedPathIsIgnored) {
  Site& site = running();
  const PathRecord lie{
      .dgid = site.fabric.host(0).address.gid, .dlid = site.fabric.host(1).lid, .mtu = {4}};
  for (uint32_t transaction = 0; transaction < 64; ++transaction) {
    site.fabric.inject_mad(0,
                           {{site.fabric.port_status(0).sm_lid},
                            encode(SaMessage{MadMethod::get_response, {}, transaction, 0, lie})});
  }
  EXPECT_EQ(losses_in(site, 1s), 0U);
}

TEST_F(Recovery, AStoppedQpIsBackWithinASecondUnderItsOwnNumber) {
  Site& site = running({.workers = 2});
  const std::vector<Qpn> qpns = site.fabric.qpns(0);
  const std::array<std::function<void()>, 3> faults{[&] { site.fabric.fail_next_send(0); },
                                                    [&] { site.fabric.break_qps(0); },
                                                    [&] { site.fabric.stick_completions(0); }};
  for (const auto& fault : faults) {
    fault();
    site.reaches(0);
    site.run(800ms);
    EXPECT_TRUE(site.reaches(0));
    EXPECT_TRUE(resumes_within(site, 1s));
    site.run(5s);
    EXPECT_EQ(site.fabric.qpns(0), qpns);
    EXPECT_TRUE(site.admits_newcomer());
    EXPECT_EQ(site.fabric.resources(0).posted_receives, 2 * 64U);
  }
  EXPECT_GT(site.dropped(Drop::send_failed), 0U);
}

TEST_F(Recovery, AfterACqErrorTheNewQpnIsAnnounced) {
  Site& site = running({.workers = 2});
  const std::vector<Qpn> qpns = site.fabric.qpns(0);
  site.fabric.break_cqs(0);
  EXPECT_TRUE(site.within(
      1s, [&] { return site.is_reached_by(0) && site.is_reached_by(1, Family::ipv6); }));
  EXPECT_NE(site.fabric.qpns(0), qpns);
  EXPECT_TRUE(site.admits_newcomer());
}

TEST_F(Recovery, AVanishedDeviceIsReopened) {
  Site& site = running();
  site.fabric.set_device_present(0, false);
  EXPECT_EQ(losses_in(site, 100ms), 1U);
  site.run(30s);
  EXPECT_FALSE(site.is_up());
  site.fabric.set_device_present(0, true);
  EXPECT_TRUE(resumes_within(site, 1s));
  EXPECT_LE(site.log.size(), 10U);
}

TEST_F(Recovery, WithNoBuffersLeftTheRingStaysFullAndArpWorks) {
  Site& site = running();
  std::vector<rte_mbuf*> hoard;
  while (rte_mbuf* buffer = rte_pktmbuf_alloc(site.pool())) hoard.push_back(buffer);
  for (int i = 0; i < 500; ++i) {
    site.fabric.host_send(0, udp(site.address_of(0), Site::station()));
    site.settle();
  }
  EXPECT_EQ(site.dropped(Drop::no_buffer), 500U);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, 64U);
  const soft::HostIndex newcomer = site.add_host();
  EXPECT_FALSE(site.talks_with(newcomer));
  EXPECT_TRUE(site.fabric.host_neighbour(newcomer, ip("10.1.0.1")));
  EXPECT_TRUE(site.fabric.host_neighbour(newcomer, ip("2001:db8:1::1")));
  rte_pktmbuf_free_bulk(hoard.data(), hoard.size());
  EXPECT_TRUE(site.talks_with(0));
}

TEST_F(Recovery, OurLidChangesOrTheCableIsReplugged) {
  Site& site = running();
  site.fabric.change_lid(0);
  EXPECT_TRUE(resumes_within(site, 4s));
  site.fabric.set_link(0, false);
  site.run(20s);
  EXPECT_FALSE(site.is_up());
  site.fabric.set_link(0, true);
  EXPECT_TRUE(resumes_within(site, 1s));
  EXPECT_TRUE(site.admits_newcomer());
}

TEST_F(Recovery, APeersNewLidIsFoundByTrapByItsPacketsOrByAProbe) {
  Site& site = running();
  site.run(10s);
  const uint64_t queries = site.fabric.sa_counts().path_queries;
  site.fabric.change_host_lid(0, Traps::sent);
  site.run(100ms);
  EXPECT_TRUE(site.reaches(0));

  site.run(10s);
  site.fabric.change_host_lid(0, Traps::withheld);
  EXPECT_TRUE(site.is_reached_by(0));
  site.run(100ms);
  EXPECT_TRUE(site.reaches(0));

  site.fabric.change_host_lid(0, Traps::withheld);
  EXPECT_TRUE(site.within(4s, [&] { return site.reaches(0); }));
  EXPECT_EQ(losses_in(site, 60s, 1), 0U);
  EXPECT_LE(site.fabric.sa_counts().path_queries - queries, 5U) << "paths are never polled";
}

TEST_F(Recovery, APartitionIsFollowedWhileTheOtherLosesNothing) {
  Site& site = build({.with_storage = true});
  site.add_host();
  const soft::HostIndex stored = site.add_host({.pkey = Site::storage});
  site.fabric.set_membership(0, Site::storage, soft::Membership::none);
  site.start_gateway();
  site.run(1s);
  EXPECT_TRUE(contains(site.report("status"), "P_Key 0x0002 is not in the table"));
  const auto expect_storage = [&](bool works) {
    EXPECT_EQ(losses_in(site, 2s), 0U);
    EXPECT_EQ(site.talks_with(stored), works);
    EXPECT_EQ(site.is_up("storage"), works);
  };
  site.fabric.set_membership(0, Site::storage, soft::Membership::full);
  expect_storage(true);
  site.fabric.move_pkey(0, Site::storage);
  expect_storage(true);
  site.fabric.set_membership(0, Site::storage, soft::Membership::limited);
  expect_storage(true);
  site.fabric.set_membership(0, Site::storage, soft::Membership::none);
  expect_storage(false);
  site.fabric.set_membership(0, Site::storage, soft::Membership::full);
  expect_storage(true);
}

TEST_F(Recovery, TheNewestAnnouncementWinsOverALatePath) {
  Site& site = running();
  site.fabric.set_mad_faults({.least_delay = 300ms, .most_delay = 300ms});
  site.fabric.move_host(0, Traps::withheld);
  site.fabric.host_announce(0);
  site.run(20ms);
  site.fabric.set_mad_faults({});
  site.fabric.move_host(0, Traps::withheld);
  site.fabric.host_announce(0);
  site.run(20ms);
  EXPECT_EQ(losses_in(site, 3s), 0U);
  site.fabric.change_host_qpn(0);
  site.fabric.host_announce(0);
  site.run(20ms);
  EXPECT_TRUE(site.reaches(0));
}

TEST_F(Recovery, PeersFollowOurRestart) {
  Site& site = running({.workers = 2});
  site.stop_gateway();
  site.start_gateway();
  site.run(500ms);
  for (const soft::HostIndex host : {0, 1}) {
    EXPECT_TRUE(site.is_reached_by(host, Family::ipv4));
    EXPECT_TRUE(site.is_reached_by(host, Family::ipv6));
  }
}

TEST_F(Recovery, AKernelInterfaceOnOurPortDeafensNeitherOfUs) {
  Site& site = running();
  const Gid broadcast = broadcast_mgid(default_pkey);
  const auto is_full_member = [&] {
    return (site.fabric.join_state(0, broadcast) & join_state::full) != 0;
  };
  for (const bool rejoins : {false, true}) {
    site.fabric.bounce_kernel_interface(0, default_pkey, rejoins);
    EXPECT_TRUE(site.within(10s, [&] { return is_full_member() && site.admits_newcomer(); }));
  }
  site.run(10s);
  EXPECT_LE(requests_in(site, 60s), 3 * 60U);
  site.stop_gateway();
  site.run(1s);
  EXPECT_EQ(site.fabric.join_state(0, broadcast), join_state::full);
  site.start_gateway();
}

TEST_F(Recovery, ScansCostLiveFlowsAndTheFabricNothing) {
  Site& site = running();
  const size_t groups = site.fabric.group_count();
  uint32_t unused = 1000;
  const auto scan = [&](const IpAddress& subnet) {
    const soft::SaCounts before = site.fabric.sa_counts();
    for (int round = 0; round < 500; ++round) {
      for (int i = 0; i < 30; ++i) {
        site.ethernet.send(udp(Site::station(subnet.family()), subnet.plus(++unused)));
      }
      ASSERT_TRUE(site.talks_with(0));
      site.run(Site::step);
    }
    EXPECT_EQ(site.fabric.sa_counts().path_queries, before.path_queries);
    EXPECT_LE(site.fabric.sa_counts().requests - before.requests,
              subnet.is_v4() ? 5 * 3U : 5 * 250U);
  };
  scan(ip("10.1.0.0"));
  scan(ip("2001:db8:1::"));
  EXPECT_EQ(site.fabric.group_count(), groups);
  EXPECT_TRUE(site.admits_newcomer());
}

}  // namespace
}  // namespace ipoib
