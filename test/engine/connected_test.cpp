#include <set>

#include "engine/site_test.hpp"
#include "protocol/wire/icmp.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

using Connected = SiteTest;

bool jumbo_crosses(Site& site, soft::HostIndex host = 0) {
  return site.reaches(host, Family::ipv4, 9000) && site.is_reached_by(host, Family::ipv6, 9000);
}

size_t rc_qps(const Site& site) { return site.fabric.qpns(0, IBV_QPT_RC).size(); }

// The MTU in the last thing that the Ethernet station was sent, or 0.
uint32_t told_mtu(const Site& site) {
  if (site.at_ethernet.empty()) return 0;
  return read_at<IcmpHeader>(site.at_ethernet.back().ip, sizeof(Ipv4Header)).value().rest;
}

TEST_F(Connected, TheFirstJumboPacketWaitsForItsConnection) {
  Site& site = build({.connected = true});
  site.add_host({.connected_mode = true});
  site.start_gateway();
  site.run(1s);
  EXPECT_EQ(rc_qps(site), 0U);
  ASSERT_TRUE(site.reaches(0, Family::ipv4, 9000));
  EXPECT_TRUE(site.at_hosts.at(0).over_connection);
  EXPECT_TRUE(site.is_reached_by(0, Family::ipv4, 9000));
  EXPECT_EQ(occurrences(site.report("connections"), "established"), 2U);
}

TEST_F(Connected, EachPeerHasItsOwnMtu) {
  Site& site = running({.connected = true}, 1);
  const soft::HostIndex datagram = site.add_host();
  const soft::HostIndex modest = site.add_host({.connected_mode = true, .receive_size = 4096});
  site.at_ethernet.clear();
  EXPECT_FALSE(site.reaches(datagram, Family::ipv4, 2045));
  EXPECT_EQ(told_mtu(site), 2044U);
  EXPECT_FALSE(site.reaches(modest, Family::ipv4, 4093));
  EXPECT_EQ(told_mtu(site), 4092U);
  EXPECT_TRUE(site.reaches(modest, Family::ipv4, 4092));

  Packet largest = udp(site.address_of(0), site.address_of(datagram), 65520);
  largest[offsetof(Ipv4Header, fragment)] = 0;
  site.at_hosts.clear();
  site.fabric.host_send(0, with_checksum(largest));
  site.run(100ms);
  size_t payload = 0;
  for (const Site::HostArrival& piece : site.at_hosts) payload += piece.ip.size() - 20;
  EXPECT_EQ(payload, 65500U);
}

TEST_F(Connected, TheLargestPacketCrossesBetweenTwoConnectionsWhole) {
  Site& site = running({.workers = 2, .connected = true});
  const Packet largest = udp(site.address_of(0), site.address_of(1), 65520);
  site.at_hosts.clear();
  site.fabric.host_send(0, largest);
  site.run(100ms);
  ASSERT_EQ(site.at_hosts.size(), 1U);
  EXPECT_TRUE(std::equal(largest.begin() + 12, largest.end(), site.at_hosts[0].ip.begin() + 12));
}

TEST_F(Connected, ARefusalLeavesDatagramsAndTooBigComesOnlyAfterThreeSeconds) {
  Site& site = running({.connected = true}, 0);
  site.add_host({.connected_mode = true});
  site.fabric.set_host_refuses_connections(0, true);
  site.at_ethernet.clear();
  EXPECT_FALSE(site.reaches(0, Family::ipv4, 9000));
  for (int i = 0; i < 27; ++i, site.run(100ms)) ASSERT_TRUE(site.reaches(0));
  EXPECT_EQ(told_mtu(site), 0U);
  site.run(500ms);
  EXPECT_EQ(told_mtu(site), 2044U);
  site.fabric.set_host_refuses_connections(0, false);
  EXPECT_TRUE(site.within(30s, [&] { return site.reaches(0, Family::ipv4, 9000); }));
}

TEST_F(Connected, AfterADisconnectARebootOrAnErrorTheNextPacketsReconnect) {
  Site& site = running({.connected = true}, 1);
  const std::array<std::function<void()>, 5> faults{[&] { site.fabric.host_disconnect(0); },
                                                    [&] {
                                                      site.fabric.change_host_qpn(0);
                                                      site.fabric.host_announce(0);
                                                    },
                                                    [&] { site.fabric.break_qps(0); },
                                                    [&] { site.fabric.break_cqs(0); },
                                                    [&] { site.fabric.change_host_lid(0); }};
  for (size_t i = 0; i < faults.size(); ++i) {
    faults.at(i)();
    EXPECT_TRUE(site.within(2s, [&] { return jumbo_crosses(site); })) << "fault " << i;
    site.run(10s);
  }
  site.run(11min);
  EXPECT_EQ(rc_qps(site), 0U);
}

TEST_F(Connected, APeerThatRunsOutOfReceivesKeepsItsConnectionAndGetsThePacket) {
  Site& site = running({.connected = true}, 1);
  const std::vector<Qpn> qpns = site.fabric.qpns(0, IBV_QPT_RC);
  for (const unsigned rnr_naks : {1, 6}) {
    site.fabric.overrun_peers(0, rnr_naks);
    EXPECT_FALSE(site.reaches(0, Family::ipv4, 9000));
    site.run(rnr_naks * 660ms);
    EXPECT_EQ(site.at_hosts.size(), 1U);
    EXPECT_TRUE(jumbo_crosses(site));
  }
  site.run(20s);
  EXPECT_EQ(site.fabric.qpns(0, IBV_QPT_RC), qpns);
  EXPECT_EQ(site.dropped(Drop::send_failed), 0U);
}

TEST_F(Connected, AConnectionWhoseSendsNeverCompleteIsReplaced) {
  Site& site = running({.connected = true}, 1);
  for (const Qpn qpn : site.fabric.qpns(0, IBV_QPT_RC)) site.fabric.stick_completions(0, qpn);
  EXPECT_FALSE(site.reaches(0, Family::ipv4, 9000));
  EXPECT_TRUE(site.within(6s, [&] { return site.reaches(0, Family::ipv4, 9000); }));
}

TEST_F(Connected, BusyConnectionsStayAndIdleOnesGo) {
  Site& site = running({.connected = true}, 1);
  const std::vector<Qpn> qpns = site.fabric.qpns(0, IBV_QPT_RC);
  for (int i = 0; i < 15; ++i, site.run(50s)) ASSERT_TRUE(jumbo_crosses(site));
  EXPECT_EQ(site.fabric.qpns(0, IBV_QPT_RC), qpns);
  site.run(11min);
  EXPECT_EQ(rc_qps(site), 0U);
  EXPECT_TRUE(jumbo_crosses(site));
}

TEST_F(Connected, AMutePeerIsAskedToReconnectEverMoreRarely) {
  Site& site = running({.connected = true}, 1);
  std::set<Qpn> seen;
  for (int second = 1; second <= 600; ++second, site.run(1s)) {
    ASSERT_TRUE(site.reaches(0));
    if (second % 20 == 0) {
      ASSERT_TRUE(site.is_reached_by(0));
    }
    for (const Qpn qpn : site.fabric.qpns(0, IBV_QPT_RC)) seen.insert(qpn);
  }
  // One of ours, and the peer's first with its successors after 3, 6 and 12 mute seconds.
  EXPECT_EQ(seen.size(), 5U);
}

TEST_F(Connected, ConnectionsAreSpreadAndKeepFlowsInOrder) {
  Site& site = running({.workers = 3, .connected = true}, 3);
  for (soft::HostIndex host = 0; host < 3; ++host) ASSERT_TRUE(jumbo_crosses(site, host));
  for (const char* worker : {"\"worker\":0", "\"worker\":1", "\"worker\":2"}) {
    EXPECT_EQ(occurrences(site.report("connections"), worker), 2U) << "one in each direction";
  }
  site.at_hosts.clear();
  for (uint32_t serial = 0; serial < 30; ++serial) {
    site.ethernet.send(
        udp(Site::station(), site.address_of(serial % 3), serial % 2 == 0 ? 64 : 9000, serial));
  }
  site.settle();
  ASSERT_EQ(site.at_hosts.size(), 30U);
  std::array<uint32_t, 3> next{0, 1, 2};
  for (const Site::HostArrival& arrival : site.at_hosts) {
    EXPECT_EQ(load<uint32_t>(&arrival.ip[28]), next.at(arrival.host));
    next.at(arrival.host) += 3;
  }
}

TEST_F(Connected, UnderTheKernelsCmItIsADatagramInterfaceAndSaysWhy) {
  Site::Options options{.connected = true};
  options.fabric.ports[0].kernel_owns_cm = true;
  Site& site = running(options);
  EXPECT_EQ(site.fabric.host_neighbour(0, ip("10.1.0.1")).value().flags, 0);
  EXPECT_TRUE(contains(site.report("status"), "\"mtu\":2044"));
  EXPECT_TRUE(contains(site.report("status"), "ib_cm"));
  EXPECT_EQ(site.logged("ib_cm"), 1U);
}

TEST_F(Connected, TwoThousandPeersComeAndGoInTheMemoryOfTen) {
  Site& site = running({.workers = 2, .connected = true}, 10);
  const size_t receives = site.fabric.resources(0).posted_receives;
  const unsigned buffers = rte_mempool_in_use_count(site.pool());
  while (site.fabric.host_count() < 2000) {
    const soft::HostIndex host = site.add_host({.connected_mode = true});
    ASSERT_TRUE(site.is_reached_by(host, Family::ipv4, 9000));
    ASSERT_TRUE(site.reaches(host, Family::ipv4, 9000));
  }
  site.run(100ms);
  EXPECT_GE(rc_qps(site), 4000U);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, receives);
  EXPECT_EQ(rte_mempool_in_use_count(site.pool()), buffers);

  for (soft::HostIndex host = 0; host < 2000; ++host) site.fabric.set_host_online(host, false);
  site.run(12min);
  EXPECT_EQ(site.report("connections"), "[]");
  EXPECT_EQ(site.report("paths"), "[]");
  EXPECT_EQ(rc_qps(site), 0U);
  EXPECT_LE(site.fabric.resources(0).address_handles, 4U);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, receives);
  EXPECT_EQ(rte_mempool_in_use_count(site.pool()), buffers);
}

}  // namespace
}  // namespace ipoib
