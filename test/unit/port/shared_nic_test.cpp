#include "built_in.hpp"
#include "xdp/xdp_program.hpp"

#include <gmock/gmock.h>
#include <netpacket/packet.h>

#include <thread>

#include "base/time.hpp"
#include "frames.hpp"
#include "network_namespace.hpp"
#include "offloaded_packets.hpp"
#include "support/pool_test.hpp"

namespace ipoib {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// A veth from `nic`, which is shared and has four queues in use, to `far`.
class Sharing : public PoolTest {
 protected:
  static constexpr InterfaceId interface = 7;
  static constexpr uint16_t test_protocol = 0x0800;

  void SetUp() override {
    if (!ns) GTEST_SKIP() << "may not make a network namespace";
    try {
      const XdpProgram trial;
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(error_text(EPERM)) == std::string_view::npos) throw;
      GTEST_SKIP() << error.what();
    }
    ns.run(fmt::format(
        "ip link add nic address {} numrxqueues 8 numtxqueues 8 type veth peer name far "
        "numrxqueues 8 numtxqueues 8; ip link set nic up; ip link set far up; ip address add "
        "198.51.100.1/24 dev nic; ethtool -K far txvlan off",
        shared_mac));
    set_queues(4);
    far = FileDescriptor(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const sockaddr_ll address{.sll_family = AF_PACKET,
                              .sll_protocol = __builtin_bswap16(test_protocol),
                              .sll_ifindex = int(if_nametoindex("far"))};
    ASSERT_EQ(bind(far.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }

  void set_queues(int count) {
    ns.run(fmt::format("ethtool -L nic rx {0} tx {0}; ethtool -L far rx {0} tx {0}", count));
  }

  void share(unsigned workers = 2, const std::string& device = "nic") {
    port = make_ethernet_port({.device = device, .workers = workers, .share = true});
    port->add_interface(interface);
    port->start(std::vector(workers, context()));
    port->shared_nic()->program().set_route(IpPrefix::parse("10.0.0.0/8").value(), true);
    port->shared_nic()->program().set_enabled(true);
  }

  void put(const ByteVector& frame) const {
    ASSERT_EQ(write(far.get(), frame.data(), frame.size()), ssize_t(frame.size())) << error_text();
  }
  // The sender picks a queue by each flow's hash.
  void put_flows(unsigned count) const {
    for (unsigned i = 0; i < count; ++i) put(frame_for(to_string(IpAddress::v4(0x0a000001 + i))));
  }

  // Receives until `is_done`, or for 10 s.
  void receive_until(const std::function<bool()>& is_done) {
    for (const Instant end = Clock::now() + 10s; !is_done() && Clock::now() < end;) {
      for (unsigned i = 0; i < port->queue_count(); ++i) {
        for (rte_mbuf* packet : receive_from(port->queue(i))) {
          EXPECT_EQ(packet->port, interface);
          arrived.push_back(consume(packet));
        }
      }
      std::this_thread::sleep_for(100us);
    }
  }
  bool eventually(const std::function<bool()>& holds) {
    receive_until(holds);
    return holds();
  }
  size_t receive(size_t count) {
    receive_until([&] { return arrived.size() >= count; });
    return std::exchange(arrived, {}).size();
  }

  std::string nic_state() {
    return ns.run("ip link show nic; ip -4 address show nic; ethtool -k nic | grep vlan-offload");
  }

  NetworkNamespace ns;
  FileDescriptor far;
  std::unique_ptr<EthernetPort> port;
  std::vector<ByteVector> arrived;
};

TEST_F(Sharing, EveryQueueIsHeardHoweverManyWorkers) {
  for (const unsigned workers : {1, 3, 6}) {
    share(workers);
    EXPECT_EQ(port->queue_count(), std::min(workers, 4U));
    put_flows(200);
    EXPECT_EQ(receive(200), 200U) << workers << " workers";
    port.reset();
  }
}

TEST_F(Sharing, QueuesThatAreAddedLaterGetSockets) {
  share();
  set_queues(8);
  put_flows(200);
  receive_until([&] { return arrived.size() + port->losses().receive_errors == 200; });
  EXPECT_GT(port->losses().receive_errors, 0U);
  EXPECT_EQ(arrived.size() + port->losses().receive_errors, 200U);
  EXPECT_TRUE(eventually([&] {
    const uint64_t errors = port->losses().receive_errors;
    arrived.clear();
    put_flows(200);
    receive_until([&] { return arrived.size() + port->losses().receive_errors == errors + 200; });
    return arrived.size() == 200;
  }));
}

TEST_F(Sharing, PacketsArriveWholeAndTaggedOnesNotAtAll) {
  share();
  ByteVector tagged = frame_for("10.0.0.1");
  tagged.insert(tagged.begin() + 12, {0x81, 0x00, 0x00, 0x05});
  put(tagged);
  put(frame_for("198.51.100.1"));
  const ByteVector frame = frame_for("10.0.0.1", 20) + pattern(1480);
  put(frame);
  receive_until([&] { return !arrived.empty(); });
  EXPECT_THAT(arrived, testing::ElementsAre(ByteVector(frame.begin() + 14, frame.end())));
  EXPECT_EQ(drops[Drop::unknown_vlan], 0U);
}

TEST_F(Sharing, AVethPeersPartialChecksumsAreFinished) {
  share();
  const Tunnel udp{.header_size = 8, .has_checksum = true};
  const ByteVector chunk = sctp_chunk(0, 100);
  const ByteVector header = ByteVector{} + Bytes(frame_for("10.0.0.1")).first(14);
  put(header + udp.wrap(chunk, 0, true));
  put(header + sctp_packet(false, {chunk}, 0, true));
  receive_until([&] { return arrived.size() == 2; });
  EXPECT_THAT(arrived,
              testing::UnorderedElementsAre(udp.wrap(chunk, 0), sctp_packet(false, {chunk})));
}

TEST_F(Sharing, WhatFindsTheRingFullIsCounted) {
  share();
  constexpr size_t total = 6000;
  for (size_t i = 0; i < total; ++i) put(frame_for("10.0.0.1"));
  receive_until([&] { return arrived.size() + port->losses().missed >= total; });
  EXPECT_GT(port->losses().missed, 0U);
  EXPECT_EQ(arrived.size() + port->losses().missed, total);
}

TEST_F(Sharing, SendsForLongerThanItHasFrames) {
  share();
  const NextHop hop = NextHop::ethernet(MacAddress::broadcast(), 1500);
  ByteVector buffer(2000);
  for (size_t i = 0; i < 2000; ++i) {
    const ByteVector payload = pattern(46 + i % 1455, i);
    const std::vector packets{packet_of(payload, kind_ipv4, pool())};
    ASSERT_EQ(send_on(port->queue(i % 2), packets, interface, hop), 1U);
    ssize_t length = -1;
    receive_until([&] { return (length = read(far.get(), buffer.data(), buffer.size())) > 0; });
    ASSERT_EQ(length, ssize_t(14 + payload.size()));
    ASSERT_EQ(load<MacAddress>(&buffer[6]), shared_mac);
    ASSERT_TRUE(std::equal(payload.begin(), payload.end(), &buffer[14]));
  }
}

TEST_F(Sharing, WhatTheNicCannotSendIsCounted) {
  share();
  ns.run("ip link set far down");
  const NextHop hop = NextHop::ethernet(MacAddress::broadcast(), 1500);
  const std::vector packets{packet_of(pattern(100), kind_ipv4, pool())};
  EXPECT_EQ(send_on(port->queue(0), packets, interface, hop), 0U);
  EXPECT_EQ(drops[Drop::send_failed], 1U);
}

TEST_F(Sharing, FollowsTheKernelsMacMtuAndCarrier) {
  share();
  EXPECT_TRUE(port->link_up());
  ns.run("ip link set nic address 02:00:00:00:00:12 mtu 2000");
  EXPECT_TRUE(eventually(
      [&] { return port->shared_nic()->mtu() == 2000 && port->mac().bytes[5] == 0x12; }));
  ByteVector frame = frame_for("10.0.0.1");
  frame[5] = 0x12;
  put(frame);
  EXPECT_EQ(receive(1), 1U);
  ns.run("ip link set far down");
  EXPECT_TRUE(eventually([&] { return !port->link_up(); }));
}

TEST_F(Sharing, ANicThatLeavesIsLetGoAndCanBeSharedOnceItIsBack) {
  const NetworkNamespace away;
  const auto says = [&](const char* words) {
    return eventually([&] { return port->link().problem.find(words) != std::string::npos; });
  };
  const auto expect_shared_again = [&] {
    EXPECT_TRUE(eventually([&] { return port->shared_nic()->was_replaced(); }));
    port.reset();
    ns.run("ip link set nic up");
    share();
  };
  ns.enter();
  share();
  ns.run("ip link set nic netns " + away.path());
  EXPECT_TRUE(says("nic is gone"));
  EXPECT_THAT(away.run("ip link show nic"), Not(HasSubstr("xdp")));
  away.run("ip link set nic netns " + ns.path());
  expect_shared_again();

  ns.run(fmt::format("ip link set nic netns {0}; nsenter --net={0} ip link set nic netns {1}",
                     away.path(), ns.path()));
  expect_shared_again();

  ns.run("ip link set nic down; ip link set nic name other");
  EXPECT_TRUE(says("nic is gone"));
  EXPECT_THAT(ns.run("ethtool -k other"), HasSubstr("rx-vlan-offload: on"));
  ns.run("ip link add nic mtu 9000 type veth peer name far2");
  EXPECT_TRUE(says("AF_XDP carries"));
  EXPECT_FALSE(port->shared_nic()->was_replaced());
  ns.run("ip link set nic mtu 1500");
  expect_shared_again();
}

TEST_F(Sharing, WhatAnEarlierProcessLeftIsAdoptedOrUndone) {
  const std::string before = nic_state();
  const auto abandon = [&](bool share) {
    const auto old = make_ethernet_port({.device = "nic", .mtu = 9000, .share = share});
    old->leave_in_place();
  };
  abandon(true);
  EXPECT_THAT(nic_state(), HasSubstr("rx-vlan-offload: off"));
  share();
  port.reset();
  EXPECT_EQ(nic_state(), before);
  abandon(true);
  release_abandoned_devices();
  EXPECT_EQ(nic_state(), before);

  ns.run("ip -4 address flush dev nic");
  abandon(false);
  share();
  EXPECT_EQ(port->shared_nic()->mtu(), 1500U);
  EXPECT_EQ(ns.run("tc filter show dev nic ingress"), "");
}

TEST_F(Sharing, LeavesTheNicAsItWas) {
  const std::string before = ns.run("ip -4 address show nic; ethtool -k nic");
  share();
  EXPECT_THAT(nic_state(), HasSubstr("dpdk_ipoib"));
  EXPECT_THAT(nic_state(), HasSubstr("rx-vlan-offload: off"));
  port.reset();
  EXPECT_THAT(nic_state(), Not(HasSubstr("xdp")));
  EXPECT_EQ(ns.run("ip -4 address show nic; ethtool -k nic"), before);
}

TEST_F(Sharing, RefusalsSayWhy) {
  const auto expect_refusal = [&](const std::string& device, const char* words) {
    EXPECT_THAT([&] { make_ethernet_port({.device = device, .share = true}); },
                ThrowsMessage<Error>(HasSubstr(words)));
    if (std::string_view(words).starts_with("refuses")) return;  // only the driver knows
    const std::array wanted{EthernetSettings{.device = device, .share = true}};
    EXPECT_THAT([&] { check_ethernet(wanted, {}); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect_refusal("absent", "no kernel interface absent");
  expect_refusal("lo", "not an Ethernet interface");
  ns.run("ip link set nic mtu 9000");
  expect_refusal("nic", "AF_XDP carries 3826 at most");
  ns.run("ip link set nic mtu 1500; ip link set far mtu 9000");
  expect_refusal("nic", "refuses an XDP program");
  ns.run("ip link set far mtu 1500");
  share();
  expect_refusal("nic", "already has an XDP program");
}

}  // namespace
}  // namespace ipoib
