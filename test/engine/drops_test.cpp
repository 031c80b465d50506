// The drop reasons that no test of a feature comes across.
#include "control/engine.hpp"
#include "datapath/egress.hpp"
#include "engine/site_test.hpp"
#include "engine/udp_socket.hpp"
#include "protocol/services/querier.hpp"
#include "protocol/wire/dhcp.hpp"
#include "protocol/wire/membership.hpp"
#include "support/pool_test.hpp"
#include "unit/port/network_namespace.hpp"

namespace ipoib {
namespace {

class DropReason : public SiteTest {
 protected:
  Site& proxying_multicast() {
    return running({.more = "[[multicast_proxy]]\nupstream = 'fabric0'\ndownstream = 'uplink0'\n"});
  }

  static void report(Site& site, const Packet& packet) {
    site.ethernet.send(packet, 0, MacAddress::of_group(destination_of(packet)));
    site.run(100ms);
  }

  IpAddress absent = ip("10.1.9.9");
};

TEST_F(DropReason, ArpIsCutShort) {
  Site& site = running();
  Packet frame(sizeof(EthernetHeader) + 20);
  store(frame.data(), EthernetHeader{MacAddress::broadcast(), {{2, 1}}, uint16_t(EtherType::arp)});
  site.ethernet.send_frame(frame);
  site.run(20ms);
  EXPECT_EQ(site.dropped(Drop::bad_neighbour_message), 1);
}

TEST_F(DropReason, TooManyWaitForANeighbourThatNeverAnswers) {
  Site& site = running();
  for (unsigned i = 0; i < HeldPackets::most_for_one_hop + 5; ++i) {
    site.ethernet.send(udp(Site::station(), absent));
    site.settle();
  }
  EXPECT_EQ(site.dropped(Drop::hold_queue_full), 5);
  EXPECT_EQ(site.dropped(Drop::neighbour_unreachable), 0);
  site.run(10s);
  EXPECT_EQ(site.dropped(Drop::neighbour_unreachable), HeldPackets::most_for_one_hop);
}

TEST_F(DropReason, AScanFillsTheNeighbourTable) {
  Site& site = running();
  const size_t scanned = neighbour::Settings{}.most_unresolved + 100;
  for (size_t i = 0; i < scanned; ++i) {
    site.ethernet.send(udp(Site::station(), absent.plus(i)));
    if (i % 16 == 0) site.settle();
  }
  site.run(30s);
  EXPECT_GE(site.dropped(Drop::neighbour_table_full), 100);
  EXPECT_EQ(site.dropped(Drop::neighbour_table_full) + site.dropped(Drop::hold_queue_full) +
                site.dropped(Drop::neighbour_unreachable),
            scanned);
  EXPECT_TRUE(site.talks_with(0));
}

TEST_F(DropReason, TheSaGivesNoPath) {
  Site& site = running();
  const soft::HostIndex host = site.add_host();
  site.fabric.set_sa_mood(soft::SaMood::silent);
  EXPECT_FALSE(site.reaches(host));
  site.run(10s);
  EXPECT_EQ(site.dropped(Drop::no_path), 1);
}

TEST_F(DropReason, NobodyHasJoinedTheSolicitedNodeGroup) {
  Site& site = running();
  const uint64_t before = site.dropped(Drop::no_group);
  site.ethernet.send(udp(Site::station(Family::ipv6), ip("2001:db8:1::9:9")));
  site.run(100ms);
  EXPECT_EQ(site.dropped(Drop::no_group), before + 1) << "the one solicitation";
}

TEST_F(DropReason, AnInterfaceGoesWhilePacketsWaitForIt) {
  Site& site =
      running({.more = "[[ethernet]]\nname = 'tagged'\ndevice = 'net_ring_site'\nvlan = 7\n"
                       "host = false\naddresses = ['203.0.113.1/24']\n"});
  for (int i = 0; i < 3; ++i) site.fabric.host_send(0, udp(site.address_of(0), ip("203.0.113.9")));
  site.run(20ms);
  const std::string file = site.configuration();
  site.reload(file.substr(0, file.rfind("[[ethernet]]")));
  EXPECT_EQ(site.dropped(Drop::shutdown), 3);
}

TEST_F(DropReason, AReportHasAWrongChecksum) {
  Site& site = proxying_multicast();
  Packet packet = MembershipMessage{Site::station(), 3, {}, {{.group = ip("239.1.1.1")}}}.write();
  report(site, packet);
  EXPECT_EQ(site.dropped(Drop::bad_membership_message), 0);
  packet.back() ^= 1;
  report(site, packet);
  EXPECT_EQ(site.dropped(Drop::bad_membership_message), 1);
}

TEST_F(DropReason, ListenersWantTooManyChannels) {
  Site& site = proxying_multicast();
  constexpr size_t in_one_report = 256;
  const auto want_sources_from = [&](size_t first) {
    GroupRecord record{GroupRecord::Type::allow, ip("232.1.1.1")};
    for (size_t i = 0; i < in_one_report; ++i) record.sources.push_back(absent.plus(first + i));
    report(site, MembershipMessage{Site::station(), 3, {}, {record}}.write());
  };
  constexpr size_t most = services::Querier::most_channels;
  for (size_t first = 0; first < most; first += in_one_report) want_sources_from(first);
  EXPECT_EQ(site.dropped(Drop::membership_table_full), 0);
  want_sources_from(most);
  EXPECT_EQ(site.dropped(Drop::membership_table_full), 1);
}

// The namespace is a base, so that it outlives the site.
class DropReasonWithLinux : protected NetworkNamespace, public DropReason {
 protected:
  void SetUp() override {
    if (!*this) GTEST_SKIP() << "needs the privilege to make a network namespace";
  }
};

TEST_F(DropReasonWithLinux, TheRelaysInterfaceHasNoAddress) {
  constexpr Pkey bare{3};
  Site::Options options{.more =
                            "[[infiniband]]\nname = 'bare'\ndevice = 'soft0'\npkey = 3\n"
                            "[[dhcp_relay]]\ninterface = 'bare'\nservers = '198.51.100.2'\n"};
  options.fabric.partitions.push_back({.pkey = bare});
  Site& site = running(options);
  const soft::HostIndex client = site.add_host({.pkey = bare});
  ASSERT_TRUE(site.within(10s, [&] {
    site.engine().context().loop().run_once(10ms);
    return site.is_up("bare");
  }));
  constexpr std::array<uint8_t, 15> identifier{99, 130, 83, 99, 61, 8, 255, 0,
                                               0,  0,   1,  0,  3,  7, 255};
  const DhcpMessage request{{.operation = DhcpHeader::request, .hardware_type = 32}, identifier};
  site.fabric.host_send(
      client, request.write(ip("0.0.0.0"), IpAddress::limited_broadcast(), dhcp_server_port, 0));
  site.run(20ms);
  EXPECT_EQ(site.dropped(Drop::dhcp_no_address), 1);
}

TEST_F(DropReasonWithLinux, FramesComeWhileNoWorkerPolls) {
  run("sysctl -qw net.ipv6.conf.default.disable_ipv6=1;"
      "ip link add wire0 up address 02:00:00:00:00:01 type veth peer name far; ip link set far up;"
      "ip address add 203.0.113.2/24 dev far;"
      "ip neighbour add 203.0.113.1 lladdr 02:00:00:00:00:01 dev far");
  Site& site = running({.more = "[[ethernet]]\nname = 'wire'\ndevice = 'wire0'\nhost = false\n"
                                "addresses = ['203.0.113.1/24']\n"});
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), 0);
  const UdpSocket station;
  const auto flood = [&](size_t count) {
    for (size_t i = 0; i < count; ++i) ASSERT_TRUE(station.send(ip("203.0.113.1"), 1400));
  };
  flood(20'000);
  const uint64_t missed = site.dropped(Drop::receive_ring_full);
  EXPECT_GT(missed, 0);
  flood(10);
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), missed + 10);
}

class UnusedQueue final : public MbufQueue {
 public:
  unsigned receive(rte_mbuf** /*packets*/) noexcept override { return 0; }
  unsigned send(InterfaceId /*interface*/, Burst packets,
                const NextHop* /*hops*/) noexcept override {
    ADD_FAILURE() << "only its owner may send, and that never runs";
    free_packets(packets);
    return 0;
  }
};

using DropReasonBetweenWorkers = PoolTest;

TEST_F(DropReasonBetweenWorkers, TheOwnerOfAQueueFallsBehind) {
  const std::array rings{create_handoff_ring(0), create_handoff_ring(0)};
  const auto sender = std::make_unique<Egress>(0, rings, drops);
  const auto owner = std::make_unique<Egress>(1, rings, drops);
  UnusedQueue queue;
  sender->set_outlet(link_exit(0), {.queue = &queue, .owner = 1});
  const unsigned room = rte_ring_get_capacity(rings[1].ring.get());
  const Packet packet = udp(Site::station(), ip("10.1.0.2"));
  for (unsigned i = 0; i < room + 7; ++i) {
    sender->push(link_exit(0), make_packet(packet, pool()), NextHop::ethernet({{2, 1}}, 1500));
  }
  sender->flush();
  EXPECT_EQ(drops[Drop::handoff_full], 7);
  owner->discard_handoffs();
  EXPECT_EQ(drops[Drop::shutdown], room);
}

}  // namespace
}  // namespace ipoib
