#include "protocol/wire/icmp.hpp"
#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class SoftHosts : public SoftTest {
 protected:
  SoftHosts() : SoftTest({.share_solicited_node_mlids = true}) {}

  // From the gateway's address, as if it were at that QPN.
  void broadcast_arp(const IpAddress& sender, const IpAddress& target, Qpn qpn) {
    a->multicast(everyone, frame_of(ArpPacket{.sender_link = IpoibAddress{0, qpn, a->gid()},
                                              .sender_ip = sender,
                                              .target_ip = target}));
    a->receive();
    wait(10ms);
  }
  Qpn gateway_qpn() { return fabric.host_neighbour(host, gateway).value_or(IpoibAddress{}).qpn; }
  static ArpPacket arp_in(const Arrival& arrival) {
    return ArpPacket::parse(arrival.payload(), LinkType::infiniband).value();
  }
  static NdPacket nd_in(const Arrival& arrival) {
    return NdPacket::parse(arrival.payload(), LinkType::infiniband).value();
  }

  const IpAddress gateway = ip("192.0.2.1");
  const IpAddress own = ip("192.0.2.2");
  const IpAddress remote = ip("198.51.100.7");
  const HostIndex host = fabric.add_host(host_spec(2));
  const McMemberRecord everyone = a->listen(broadcast);
};

TEST_F(SoftHosts, AnswerAProbeWithoutLearningFromIt) {
  broadcast_arp(IpAddress::v4(0), own, a->qpn());
  EXPECT_EQ(arp_in(a->receive().at(0)).sender_link, LinkAddress(fabric.host(host).address));
  EXPECT_FALSE(fabric.host_neighbour(host, IpAddress::v4(0)));
}

TEST_F(SoftHosts, UpdateTheGatewayAsLinuxDoes) {
  const IpAddress nobody = ip("192.0.2.99");
  broadcast_arp(gateway, gateway, Qpn{10});
  EXPECT_EQ(gateway_qpn(), Qpn{}) << "an announcement creates no entry";
  broadcast_arp(gateway, own, Qpn{11});
  EXPECT_EQ(gateway_qpn(), Qpn{11});
  broadcast_arp(gateway, nobody, Qpn{12});
  wait(2s);
  EXPECT_EQ(gateway_qpn(), Qpn{11}) << "it was heard within the lock time";
  broadcast_arp(gateway, nobody, Qpn{13});
  EXPECT_EQ(gateway_qpn(), Qpn{13});
  broadcast_arp(gateway, gateway, Qpn{14});
  EXPECT_EQ(gateway_qpn(), Qpn{14});
  a->send_to_host(
      host,
      frame_of(ArpPacket{.sender_link = a->address(), .sender_ip = gateway, .target_ip = gateway}));
  wait(10ms);
  EXPECT_EQ(gateway_qpn(), a->qpn());
}

TEST_F(SoftHosts, ResolveTheGatewayToAnswerAPingFromAfar) {
  a->send_to_host(host, ping(remote, own));
  wait(10ms);
  const ArpPacket request = arp_in(a->receive().at(0));
  EXPECT_EQ(request.target_ip, gateway);
  a->send_to_host(host, frame_of(ArpPacket{ArpPacket::Operation::reply, a->address(), gateway,
                                           request.sender_link, own}));
  wait(10ms);
  const Arrival reply = a->receive().at(0);
  EXPECT_EQ(Echo::parse(reply.payload()).value().destination, remote);
}

TEST_F(SoftHosts, ProbeASilentGatewayAndThenForgetIt) {
  broadcast_arp(gateway, own, a->qpn());
  a->send_to_host(host, ping(remote, own));
  wait(4s);
  a->receive();
  wait(5s);
  EXPECT_EQ(a->receive().size(), 3);
  EXPECT_EQ(gateway_qpn(), Qpn{});
}

TEST_F(SoftHosts, SpeakIpv6) {
  const IpAddress router = ip("2001:db8::1");
  const IpAddress target = ip("2001:db8::2");
  const Gid mgid = multicast_mgid(solicited_node(target), broadcast);
  const SaMessage joined =
      a->ask(MadMethod::set, member_mask::join, a->member(mgid, join_state::send_only_non_member));
  a->multicast(std::get<McMemberRecord>(joined.record),
               frame_of(NdPacket{.source = router,
                                 .destination = solicited_node(target),
                                 .target = target,
                                 .link_address = a->address()}));
  a->send_to_host(host, ping(ip("2001:db8:5::5"), target));
  wait(10ms);
  const auto arrivals = a->receive();
  EXPECT_EQ(nd_in(arrivals.at(0)).link_address, LinkAddress(fabric.host(host).address));
  EXPECT_TRUE(Echo::parse(arrivals.at(1).payload()).value().is_reply);

  for (const bool overrides : {false, true}) {
    a->send_to_host(host, frame_of(NdPacket{NdPacket::Type::advertisement, router, target, router,
                                            b->address(), true, false, overrides}));
    wait(10ms);
    EXPECT_EQ(fabric.host_neighbour(host, router), overrides ? b->address() : a->address());
  }
}

TEST_F(SoftHosts, TheObserverSeesWhoGotWhat) {
  const HostIndex other = fabric.add_host(host_spec(3));
  fabric.host_join(host, ip("239.1.1.1"));
  std::vector<HostIndex> seen;
  fabric.observe_hosts([&](const HostPacket& packet) {
    EXPECT_EQ(packet.partition, default_pkey);
    seen.push_back(packet.host);
  });
  a->send_to_host(other, ping(remote, own));
  a->multicast(a->listen(multicast_mgid(ip("239.1.1.1"), broadcast)),
               ping(remote, ip("239.1.1.1")));
  wait(10ms);
  EXPECT_EQ(seen, (std::vector{other, host}));
}

TEST_F(SoftHosts, MoveAndAnnounceThemselves) {
  const HostStatus before = fabric.host(host);
  fabric.change_host_qpn(host);
  a->send(a->request(hello, &a->ah_to(before.lid), before.address.qpn));
  EXPECT_EQ(fabric.lost(Loss::no_qp), 1);
  fabric.move_host(host);
  EXPECT_EQ(a->ask_path(before.address.gid).status, MadStatus::invalid_gid);
  fabric.host_announce(host);
  const Arrival arrival = a->receive().at(0);
  EXPECT_NE(Lid{arrival.wc.slid}, before.lid);
  EXPECT_EQ(arp_in(arrival).sender_link, LinkAddress(fabric.host(host).address));
}

TEST_F(SoftHosts, AreSilentWhileOfflineOrWithoutTheirPartition) {
  const auto answers = [&] {
    broadcast_arp(gateway, own, a->qpn());
    return a->receive().size();
  };
  fabric.set_host_online(host, false);
  EXPECT_EQ(answers(), 0);
  fabric.set_host_online(host, true);
  EXPECT_EQ(answers(), 1);
  fabric.remove_partition(default_pkey);
  EXPECT_EQ(answers(), 0);
  fabric.add_partition({});
  a->ask(MadMethod::set, member_mask::join, a->member(broadcast));
  EXPECT_EQ(answers(), 1);
}

TEST_F(SoftHosts, NumberUpToTheLimit) {
  const IpAddress first = ip("10.0.0.0");
  while (fabric.host_count() < most_hosts) {
    fabric.add_host({.ipv4 = IpPrefix{first.plus(fabric.host_count()), 8}});
  }
  EXPECT_THROW(fabric.add_host({}), Error);
  for (int i = 0; i < 200; ++i) fabric.change_host_lid(host);  // past the last LID, and round
  broadcast_arp(first, first.plus(most_hosts - 1), a->qpn());
  EXPECT_EQ(Lid{a->receive().at(0).wc.slid}, fabric.host(most_hosts - 1).lid);
  EXPECT_LT(fabric.host(host).lid, Lid{0xc000});
}

}  // namespace
}  // namespace ipoib::hca::soft
