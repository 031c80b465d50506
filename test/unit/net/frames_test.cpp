// What the application sends and receives.
#include "net/macs.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/membership.hpp"
#include "protocol/wire/nd.hpp"
#include "unit/net/net_test.hpp"

namespace ipoib::net {
namespace {

using Frames = NetTest;

TEST_F(Frames, AHostHasOneMacInArpNdAndData) {
  bring_up();
  const MacAddress mac = resolve(host(1));
  EXPECT_EQ(mac, mac_of(fabric().host(1).address.gid.guid()));
  const auto reply = ArpPacket::parse(received.back().packet, LinkType::ethernet).value();
  EXPECT_EQ(reply.target_link, LinkAddress(own_mac()));
  EXPECT_EQ(received.back().header.source, mac);
  EXPECT_EQ(received.back().packet_type, RTE_PTYPE_L2_ETHER_ARP);
  EXPECT_EQ(resolve(host(1, Family::ipv6)), mac);
  EXPECT_NE(resolve(host(2)), mac);

  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const Received frame = hears(1, own(family)).value();
    EXPECT_EQ(frame.header.source, mac);
    EXPECT_EQ(frame.header.destination, own_mac());
    EXPECT_EQ(frame.header.ether_type, uint16_t(ether_type_of(family)));
    EXPECT_EQ(RTE_ETH_IS_IPV6_HDR(frame.packet_type) != 0, family == Family::ipv6);
  }
  EXPECT_TRUE(reaches(1, mac));
  EXPECT_EQ(xstat("rx_stranger_packets") + stats().oerrors + stats().ierrors, 0U);
}

TEST_F(Frames, TheFirstPacketsWaitForTheirPathAndKeepTheirOrder) {
  bring_up();
  fabric().host_announce(0);
  ASSERT_TRUE(poll_until([this] { return !received.empty(); }));
  EXPECT_EQ(fabric().sa_counts().path_queries, 0U) << "hearing a host must not cost a path";

  faults().set_sa_mood(hca::soft::SaMood::silent);
  for (size_t i = 0; i < 20; ++i)
    send(received[0].header.source, udp_packet(own(), host(0), 64 + i));
  ASSERT_TRUE(wait_until([this] { return fabric().sa_counts().path_queries != 0; }));
  poll_for(30ms);
  faults().set_sa_mood(hca::soft::SaMood::answering);
  ASSERT_TRUE(wait_until([this] { return arrivals().size() == 20; })) << "with no burst call";
  for (size_t i = 0; i < 20; ++i)
    EXPECT_EQ(arrivals()[i].packet, udp_packet(own(), host(0), 64 + i));
}

TEST_F(Frames, AMacFromAnEarlierRunWorksWithoutArp) {
  bring_up();
  send(mac_of(fabric().host(2).address.gid.guid()), udp_packet(own(), host(2)));
  ASSERT_TRUE(poll_until([this] { return !arrivals().empty(); }));
  EXPECT_EQ(arrivals()[0].host, 2U);
}

TEST_F(Frames, TheDriverAsksFromAnAddressThatTheApplicationHasClaimed) {
  bring_up();
  resolve(host(0));
  send(mac_of(fabric().host(2).address.gid.guid()), udp_packet(own(), host(2)));
  ASSERT_TRUE(poll_until([this] { return !arrivals().empty(); }));
  EXPECT_TRUE(fabric().host_neighbour(2, own())) << "a host learns nothing from 0.0.0.0";
}

TEST_F(Frames, AStrangerCanBeAnsweredAndThenHasItsOwnMac) {
  bring_up();
  const hca::soft::HostStatus stranger = fabric().host(3);
  Buffer datagram = udp_packet(host(3), own());
  datagram.insert(datagram.begin(), {8, 0, 0, 0});
  const auto source_of_next = [&] {
    received.clear();
    EXPECT_TRUE(
        faults().inject(0, fabric().qpns(0)[0], {datagram, stranger.lid, stranger.address.qpn}));
    EXPECT_TRUE(poll_until([this] { return !received.empty(); }));
    return received.at(0).header.source;
  };
  const MacAddress first = source_of_next();
  EXPECT_EQ(first, stranger_mac({stranger.lid, stranger.address.qpn}));
  EXPECT_TRUE(reaches(3, first));
  EXPECT_EQ(source_of_next(), mac_of(stranger.address.gid.guid()));
  EXPECT_EQ(xstat("rx_stranger_packets"), 1U);
}

TEST_F(Frames, APromiscuousPortAddressesFramesToTheMacThatSpoke) {
  bring_up();
  const MacAddress ports = own_mac();
  speaks_as = MacAddress{{0x52, 1, 2, 3, 4, 5}};
  EXPECT_EQ(hears(0).value().header.destination, ports);
  ASSERT_EQ(rte_eth_promiscuous_enable(port), 0);
  EXPECT_EQ(hears(0).value().header.destination, speaks_as);
  ASSERT_EQ(rte_eth_promiscuous_disable(port), 0);
  rte_ether_addr other{{0x52, 9, 9, 9, 9, 9}};
  ASSERT_EQ(rte_eth_dev_default_mac_addr_set(port, &other), 0);
  EXPECT_EQ(hears(0).value().header.destination, load<MacAddress>(&other));
}

TEST_F(Frames, DefaultMbufsCarryTheDefaultMtuAndSurviveLongerDatagrams) {
  bring_up({.mtu = 2044});
  const MacAddress mac = resolve(host(0));
  const Buffer in = udp_packet(host(0), own(), 2044);
  fabric().host_send(0, in);
  ASSERT_TRUE(poll_until([&] { return received.back().packet == in; }));
  const Buffer out = udp_packet(own(), host(0), 2044);
  send(mac, out);
  ASSERT_TRUE(poll_until([&] { return !arrivals().empty() && arrivals().back().packet == out; }));

  for (const size_t length : {2045, 4092}) {
    Buffer datagram = udp_packet(host(0), own(), length);
    datagram.insert(datagram.begin(), {8, 0, 0, 0});
    EXPECT_TRUE(faults().inject(0, fabric().qpns(0)[0], {datagram, fabric().host(0).lid, Qpn{9}}));
  }
  EXPECT_TRUE(hears(0));
  EXPECT_EQ(xstat("rx_drop_too_big"), 2U);
  EXPECT_FALSE(has_logged("resetting QP"));
}

TEST_F(Frames, SharedChainedAndForeignBuffersAreSentIntact) {
  bring_up();
  const MacAddress mac = resolve(host(0));
  ASSERT_TRUE(reaches(0, mac));
  const Buffer packet = udp_packet(own(), host(0), 1200);
  const Buffer frame = ethernet_frame(mac, own_mac(), EtherType::ipv4, packet);
  const auto in_pieces = [&](size_t count) {
    const size_t size = frame.size() / count + 1;
    rte_mbuf* head = make_packet(Bytes(frame).first(size), pool());
    for (size_t at = size; at < frame.size(); at += size) {
      rte_pktmbuf_chain(
          head, make_packet(Bytes(frame).subspan(at, std::min(size, frame.size() - at)), pool()));
    }
    return head;
  };
  const auto have_arrived = [&](int count) {
    return poll_until(
        [&] { return std::ranges::count(arrivals(), packet, &Arrival::packet) == count; });
  };
  send(in_pieces(4));
  EXPECT_TRUE(have_arrived(1));
  EXPECT_EQ(xstat("tx_copied_packets"), 0U);
  send(in_pieces(9));

  rte_mbuf* shared = make_packet(frame, pool());
  send(rte_pktmbuf_clone(shared, pool()));
  rte_mbuf_refcnt_update(shared, 1);
  send(shared);
  EXPECT_TRUE(have_arrived(4));
  EXPECT_TRUE(std::ranges::equal(first_segment(shared), frame));
  rte_pktmbuf_free(shared);

  const Pool foreign = create_pool(15, 2048, SOCKET_ID_ANY, 0);
  send(make_packet(frame, foreign.get()));
  EXPECT_TRUE(have_arrived(5));
  EXPECT_EQ(rte_mempool_in_use_count(foreign.get()), 0U);
  EXPECT_EQ(xstat("tx_copied_packets"), 4U);
}

TEST_F(Frames, WhatCannotBeSentIsTakenAndCountedByName) {
  bring_up();
  const MacAddress mac = resolve(host(0));
  const Buffer packet = udp_packet(own(), host(0));
  send(make_packet(Buffer(14, 2), pool()));
  send(make_packet(ethernet_frame(mac, own_mac(), EtherType::vlan, packet), pool()));
  send(make_packet(ethernet_frame(mac, own_mac(), EtherType::arp, packet), pool()));
  send(mac, udp_packet(own(), host(0), 1501));
  send(MacAddress{{0x52, 0, 0, 0, 0, 1}}, packet);
  ASSERT_TRUE(poll_until([this] { return stats().oerrors == 5; }));
  faults().set_link(0, false);
  ASSERT_TRUE(poll_until([this] { return !link_is_up(); }));
  send(mac, packet);
  ASSERT_TRUE(poll_until([this] { return stats().oerrors == 6; }));
  for (const char* reason : {"truncated_frame", "unknown_ether_type", "bad_neighbour_message",
                             "frame_too_long", "neighbour_unreachable", "link_down"}) {
    EXPECT_EQ(xstat(std::string("tx_drop_") + reason), 1U) << reason;
  }
}

TEST_F(Frames, WhatCannotBeReceivedIsCountedByName) {
  bring_up();
  Buffer too_big = udp_packet(host(0), own(), 1501);
  too_big.insert(too_big.begin(), {8, 0, 0, 0});
  for (const Buffer& datagram :
       {Buffer{8, 0}, Buffer{0x88, 0xcc, 0, 0, 1}, Buffer{8, 6, 0, 0, 1}, too_big}) {
    EXPECT_TRUE(faults().inject(0, fabric().qpns(0)[0], {datagram, Lid{77}, Qpn{9}}));
  }
  ASSERT_TRUE(poll_until([this] { return stats().ierrors == 4; }));
  for (const char* reason :
       {"truncated_frame", "unknown_ether_type", "bad_neighbour_message", "too_big"}) {
    EXPECT_EQ(xstat(std::string("rx_drop_") + reason), 1U) << reason;
  }

  std::vector<rte_mbuf*> hoard(rte_mempool_avail_count(pool()));
  ASSERT_EQ(rte_pktmbuf_alloc_bulk(pool(), hoard.data(), hoard.size()), 0);
  fabric().host_announce(0);
  EXPECT_TRUE(poll_until([this] { return stats().rx_nombuf != 0; }));
  rte_pktmbuf_free_bulk(hoard.data(), hoard.size());
  EXPECT_TRUE(received.empty());
  EXPECT_TRUE(hears(0));
}

TEST_F(Frames, AFullSendQueueLeavesTheRestUntouched) {
  bring_up({.descriptors = 64});
  const MacAddress mac = resolve(host(0));
  ASSERT_TRUE(reaches(0, mac));
  const Buffer packet = udp_packet(own(), host(0));
  std::array<rte_mbuf*, 100> frames{};
  for (rte_mbuf*& frame : frames) frame = make_frame(mac, packet);
  const std::array<rte_mbuf*, 100> offered = frames;
  poll_for(50ms);
  faults().stick_completions(0);
  ASSERT_EQ(rte_eth_tx_burst(port, 0, frames.data(), frames.size()), 64);
  EXPECT_EQ(frames, offered);
  for (rte_mbuf* frame : std::span(frames).subspan(64)) {
    EXPECT_TRUE(std::ranges::equal(first_segment(frame),
                                   ethernet_frame(mac, own_mac(), EtherType::ipv4, packet)));
    rte_pktmbuf_free(frame);
  }
  EXPECT_TRUE(wait_until([this] { return xstat("tx_drop_send_failed") == 64; }))
      << "with no burst call";
  EXPECT_TRUE(reaches(0, mac));
}

class GroupFrames : public NetTest {
 protected:
  static Gid mgid(const IpAddress& group) {
    return multicast_mgid(group, broadcast_mgid(default_pkey));
  }
  bool listens(const IpAddress& group) const {
    return (fabric().join_state(0, mgid(group)) & 2) != 0;
  }
  int set_list(const std::vector<IpAddress>& groups) const {
    std::vector<rte_ether_addr> macs(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) store(&macs[i], MacAddress::of_group(groups[i]));
    return rte_eth_dev_set_mc_addr_list(port, macs.data(), macs.size());
  }
};

TEST_F(GroupFrames, AFrameGoesToTheGroupOfItsIpAddress) {
  bring_up();
  // Both have the same MAC.
  fabric().host_join(0, ip("239.1.2.3"));
  fabric().host_join(1, ip("224.129.2.3"));
  send(MacAddress::of_group(ip("239.1.2.3")), udp_packet(own(), ip("224.129.2.3")));
  ASSERT_TRUE(poll_until([this] { return !arrivals().empty(); }));
  send(MacAddress::broadcast(), udp_packet(own(), ip("198.19.255.255")));
  ASSERT_TRUE(poll_until([this] { return arrivals().size() == 1 + 4; }));
  EXPECT_EQ(arrivals()[0].host, 1U);
}

TEST_F(GroupFrames, TheListHearsEveryGroupOfAMacAndCreatesOnlyObviousOnes) {
  bring_up();
  fabric().host_join(1, ip("239.1.2.3"));
  fabric().host_join(1, ip("239.1.2.4"));
  ASSERT_EQ(set_list({ip("225.1.2.3"), ip("224.0.0.18"), ip("ff02::1:ff12:3456"), ip("ff05::1:3")}),
            0);
  for (const char* group : {"239.1.2.3", "224.0.0.18", "ff02::1:ff12:3456", "ff05::1:3"}) {
    EXPECT_TRUE(poll_until([&] { return listens(ip(group)); })) << group;
  }
  fabric().host_join(1, ip("230.129.2.3"));
  for (const char* group : {"239.1.2.3", "230.129.2.3", "ff05::1:3"}) {
    const Received frame = hears(0, ip(group)).value();
    EXPECT_EQ(frame.header.destination, MacAddress::of_group(ip(group)));
    EXPECT_EQ(frame.header.source, mac_of(fabric().host(0).address.gid.guid()));
  }
  EXPECT_FALSE(fabric().has_group(mgid(ip("225.1.2.3"))));
  EXPECT_FALSE(listens(ip("239.1.2.4")));

  ASSERT_EQ(set_list({}), 0);
  EXPECT_TRUE(
      poll_until([this] { return !listens(ip("239.1.2.3")) && !listens(ip("224.0.0.18")); }));
  ASSERT_EQ(rte_eth_allmulticast_enable(port), 0);
  EXPECT_TRUE(hears(0, ip("239.1.2.4")));
  EXPECT_TRUE(hears(0, ip("224.0.0.18")));
}

TEST_F(GroupFrames, ABadListIsRefused) {
  bring_up();
  rte_ether_addr unicast{{2, 0, 0, 0, 0, 1}};
  EXPECT_EQ(rte_eth_dev_set_mc_addr_list(port, &unicast, 1), -EINVAL);
  EXPECT_EQ(set_list(std::vector(1025, ip("239.0.0.1"))), -ENOSPC);
}

TEST_F(GroupFrames, ReportsJoinAndLeaveExactGroups) {
  bring_up();
  for (const IpAddress& group : {ip("239.9.9.9"), ip("ff3e:30:2001:db8::1234")}) {
    const auto report = [&](GroupRecord::Type type) {
      const IpAddress source = group.is_v4() ? own() : ip("fe80::1");
      const Buffer packet = MembershipMessage{.source = source, .records = {{type, group}}}.write();
      send(MacAddress::of_group(destination_of(packet)), packet);
    };
    report(GroupRecord::Type::to_exclude);
    EXPECT_TRUE(poll_until([&] { return listens(group); }));
    EXPECT_TRUE(hears(0, group));
    report(GroupRecord::Type::to_include);
    EXPECT_TRUE(poll_until([&] { return !listens(group); }));
  }
}

TEST_F(GroupFrames, ASolicitationCreatesNoGroup) {
  bring_up();
  const IpAddress group = solicited_node(ip("2001:db8::dead"));
  Buffer packet(NdPacket::largest_size);
  packet.resize(NdPacket{NdPacket::Type::solicitation, own(Family::ipv6), group,
                         ip("2001:db8::dead"), own_mac()}
                    .write(packet));
  send(MacAddress::of_group(group), packet);
  EXPECT_TRUE(poll_until([this] { return xstat("tx_drop_no_group") == 1; }));
  EXPECT_FALSE(fabric().has_group(mgid(group)));
}

}  // namespace
}  // namespace ipoib::net
