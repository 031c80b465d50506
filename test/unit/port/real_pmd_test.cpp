// The engine on a PMD that behaves as those of real adapters do.
#include <gmock/gmock.h>
#include <net/if.h>
#include <rte_dev.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "built_in.hpp"
#include "control/engine.hpp"
#include "ethernet/ethdev.hpp"
#include "infiniband/adapters.hpp"
#include "mock_pmd.hpp"
#include "network_namespace.hpp"

namespace ipoib {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using Frame = MockAdapter::Frame;

std::string ethernet_toml(std::string_view name, std::string_view keys, int subnet = 0) {
  return fmt::format("[[ethernet]]\nname = '{}'\nhost = false\naddresses = ['10.0.{}.1/24']\n{}\n",
                     name, subnet, keys);
}

// From 10.0.SUBNET.2, for the gateway.
Frame arp_request(uint8_t subnet, uint8_t vlan) {
  Frame frame{255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0, 9};
  if (vlan != 0) frame.insert(frame.end(), {0x81, 0, 0, vlan});
  frame.insert(frame.end(), {8, 6, 0, 1, 8, 0, 6, 4, 0, 1});
  frame.insert(frame.end(), {2, 0, 0, 0, 0, 9, 10, 0, subnet, 2});
  frame.insert(frame.end(), {0, 0, 0, 0, 0, 0, 10, 0, subnet, 1});
  return frame;
}

class RealPmd : public testing::Test {
 protected:
  RealPmd()
      : outer_sink_(log::set_sink(
            [this](log::Level /*level*/, std::string_view text) { logged.emplace_back(text); })) {}
  ~RealPmd() override {
    pf.is_stalled = vf.is_stalled = false;
    engine.reset();
    log::set_sink(outer_sink_);
  }

  void start(const std::string& toml) {
    Context::Settings settings;
    settings.allowance = {.in_flight = 128, .held = 128, .reserve = 255, .cache = 0};
    engine.emplace(loop_, built_in_drivers(adapters_), settings, config::parse(toml, "test"), now_);
    run(200ms);
  }

  void run(Duration duration) {
    for (const Instant end = now_ + duration; now_ < end; now_ += 10ms) {
      engine->step(now_);
      engine->context().workers().turn();
    }
  }

  // A port is reopened in real time.
  bool eventually(const std::function<bool()>& holds) {
    for (const Instant end = Clock::now() + 20s; Clock::now() < end; run(10ms)) {
      if (holds()) return true;
      std::this_thread::sleep_for(1ms);
    }
    return false;
  }

  Interface& uplink() { return *engine->topology().find("uplink")->interface; }
  bool comes_up() {
    return eventually([this] { return uplink().is_up(); });
  }
  uint64_t missed() { return engine->dropped(Drop::receive_ring_full); }

  // With the adapter's MAC, in both headers.
  bool answers_arp(MockAdapter& adapter, uint8_t subnet = 0, uint8_t vlan = 0) {
    adapter.take_sent();
    adapter.deliver(arp_request(subnet, vlan));
    run(30ms);
    const size_t arp = vlan != 0 ? 18 : 14;
    return std::ranges::any_of(adapter.take_sent(), [&](const Frame& frame) {
      return frame[arp - 1] == 6 && frame[arp + 7] == 2 &&
             std::memcmp(&frame[6], &adapter.mac, 6) == 0 &&
             std::memcmp(&frame[arp + 8], &adapter.mac, 6) == 0;
    });
  }

  MockAdapter pf{"net_mock_pf0"};
  MockAdapter second_pf{"net_mock_pf1"};
  MockAdapter vf{"net_mock_vf0"};
  std::vector<std::string> logged;

 private:
  log::Sink outer_sink_;
  EventLoop loop_;
  Adapters adapters_;
  Instant now_{1h};

 protected:
  std::optional<Engine> engine;
};

TEST_F(RealPmd, TheMtuReachesTheAdapter) {
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'\nmtu = 4000"));
  EXPECT_TRUE(pf.deliver(Frame(4014)));
  EXPECT_FALSE(pf.deliver(Frame(4015)));
}

TEST_F(RealPmd, AnMtuIsRaisedBeyondTheFilesAsFarAsTheBuffersGo) {
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'"));
  EthernetInterface& interface = *engine->topology().find("uplink")->ethernet;
  interface.raise_mtu(4000);
  ASSERT_TRUE(eventually([&] { return pf.deliver(Frame(4014)); }));
  ASSERT_TRUE(eventually([&] { return interface.is_up() && interface.largest_mtu() == 4000; }));
  interface.raise_mtu(9000);
  ASSERT_TRUE(eventually([&] { return !interface.mtu_refusal().empty(); }));
  EXPECT_THAT(interface.mtu_refusal(), HasSubstr("buffers"));
  EXPECT_EQ(interface.largest_mtu(), 4000);
  EXPECT_TRUE(interface.is_up());
}

TEST_F(RealPmd, APortRestartsItselfOnlyToRaiseAnMtuThatItsDriverCannotWhileItRuns) {
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'"));
  NicPort& nic = engine->topology().find("uplink")->ethernet->nic();
  EXPECT_FALSE(nic.can_carry(9000));
  ASSERT_TRUE(nic.can_carry(4000));
  pf.changes_mtu_while_running = true;
  nic.set_mtu(3000);
  EXPECT_TRUE(pf.deliver(Frame(3014)));
  pf.changes_mtu_while_running = false;
  nic.set_mtu(2000);
  run(200ms);
  EXPECT_THAT(logged, Not(Contains(HasSubstr("down"))));

  nic.set_mtu(4000);
  ASSERT_TRUE(eventually([this] { return !uplink().is_up(); }));
  ASSERT_TRUE(comes_up());
  EXPECT_TRUE(pf.deliver(Frame(4014)));
  EXPECT_EQ(pf.probes, 1U);
  const std::array wanted{EthernetSettings{.device = pf.name, .mtu = 9800}};
  EXPECT_THAT([&] { check_ethernet(wanted, std::array{nic.settings()}); },
              ThrowsMessage<Error>(HasSubstr("its limit is 9710")));
}

TEST_F(RealPmd, TheMtuReachesEachMemberOfABond) {
  start(ethernet_toml("uplink", "members = ['net_mock_pf0', 'net_mock_vf0']\nmtu = 4000"));
  EXPECT_TRUE(pf.deliver(Frame(4014)));
  EXPECT_TRUE(vf.deliver(Frame(4014)));
}

TEST_F(RealPmd, VlansAreFilteredOnlyOnAVf) {
  const std::string toml = ethernet_toml("uplink", "device = 'net_mock_pf0'") +
                           ethernet_toml("pf7", "device = 'net_mock_pf0'\nvlan = 7", 1) +
                           ethernet_toml("vf7", "device = 'net_mock_vf0'\nvlan = 7", 2);
  const std::string more = ethernet_toml("vf8", "device = 'net_mock_vf0'\nvlan = 8", 3);
  const auto reload = [this](const std::string& text) {
    engine->reload(config::parse(text, "test"));
  };
  start(toml + more);
  EXPECT_TRUE(answers_arp(pf));
  EXPECT_TRUE(answers_arp(pf, 1, 7));
  EXPECT_TRUE(answers_arp(vf, 2, 7));
  reload(toml);
  EXPECT_FALSE(vf.deliver(arp_request(3, 8)));
  vf.refuses_vlans = true;
  // Before the uplink has made way for its next VLAN.
  const InterfaceId id = uplink().id();
  const std::string moved = ethernet_toml("uplink", "device = 'net_mock_pf0'\nvlan = 9") +
                            ethernet_toml("vf7", "device = 'net_mock_vf0'\nvlan = 7", 2);
  EXPECT_THAT([&] { reload(moved + more); }, ThrowsMessage<Error>(HasSubstr("VLAN 8")));
  EXPECT_EQ(uplink().id(), id);
  EXPECT_TRUE(answers_arp(vf, 2, 7));
}

TEST_F(RealPmd, AResetLosesNoSettingAndNoCount) {
  start(ethernet_toml("uplink", "device = 'net_mock_vf0'\nvlan = 7\nmtu = 4000"));
  vf.missed = 100;
  EXPECT_EQ(missed(), 100U);
  const unsigned lists = vf.multicast_lists;

  vf.is_stalled = true;
  vf.reset();
  ASSERT_TRUE(eventually([this] { return vf.resets == 1; }));
  run(1s);  // the control core does not wait for the PMD
  EXPECT_FALSE(uplink().is_up());
  EXPECT_EQ(uplink().obstacle(), "net_mock_vf0 was reset");
  EXPECT_EQ(missed(), 100U);
  engine->reload(
      config::parse(ethernet_toml("uplink", "device = 'net_mock_vf0'\nvlan = 7\nmtu = 4000") +
                        ethernet_toml("late", "device = 'net_mock_vf0'\nvlan = 8", 1),
                    "test"));

  vf.mac = {{2, 0, 0, 0, 7, 2}};  // as when that is why the PF reset it
  vf.is_stalled = false;
  ASSERT_TRUE(comes_up());
  EXPECT_EQ(vf.probes, 1U);
  EXPECT_TRUE(answers_arp(vf, 0, 7));
  EXPECT_TRUE(answers_arp(vf, 1, 8));
  EXPECT_TRUE(vf.deliver(Frame(4014)));
  EXPECT_TRUE(vf.has_all_multicast);
  EXPECT_GT(vf.multicast_lists, lists);
  vf.missed = 5;
  EXPECT_EQ(missed(), 105U);
}

TEST_F(RealPmd, ARemovedAdapterIsProbedAgainWithItsDevargs) {
  // As --vdev or -a would.
  ASSERT_EQ(rte_dev_probe("net_mock_pf0,speed=fast"), 0);
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'") +
        ethernet_toml("other", "device = 'net_mock_pf1'", 1));
  for (unsigned round = 1; round <= 2; ++round) {
    pf.missed = 100;
    EXPECT_EQ(missed(), 100 * round);
    pf.remove();
    EXPECT_EQ(missed(), 100 * round);
    ASSERT_TRUE(eventually(
        [this] { return uplink().obstacle().find("cannot be reopened") != std::string::npos; }));
    EXPECT_FALSE(find_ethdev(pf.name));
    EXPECT_TRUE(answers_arp(second_pf, 1));

    pf.is_present = true;
    ASSERT_TRUE(comes_up());
    EXPECT_EQ(pf.arguments, "speed=fast");
    EXPECT_TRUE(answers_arp(pf));
  }
  EXPECT_THAT(logged, Contains("uplink: down: net_mock_pf0 was removed"));
}

TEST_F(RealPmd, ItStopsWhileAnAdapterIsAway) {
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'"));
  pf.remove();
  run(100ms);
  engine.reset();
  EXPECT_EQ(rte_eth_dev_count_total(), 0);
}

TEST_F(RealPmd, ABondGoesOnWithoutAMemberAndTakesItBack) {
  second_pf.mac = {{2, 0, 0, 0, 7, 2}};
  start(ethernet_toml("uplink", "members = ['net_mock_pf0', 'net_mock_pf1']"));
  const auto sends_lacp = [this](MockAdapter& member) {
    member.take_sent();
    return eventually([&] {
      return std::ranges::any_of(member.take_sent(),
                                 [](const Frame& frame) { return frame[13] == 0x09; });
    });
  };
  const auto has_reopened = [this](int times) {
    return eventually([&] {
      return std::ranges::count(logged, "bond of net_mock_pf0+net_mock_pf1 is open again") == times;
    });
  };
  pf.missed = 100;
  EXPECT_EQ(missed(), 100U);
  pf.remove();
  ASSERT_TRUE(has_reopened(1));
  EXPECT_TRUE(sends_lacp(second_pf));
  pf.is_present = true;
  ASSERT_TRUE(has_reopened(2));
  EXPECT_TRUE(sends_lacp(pf));
  EXPECT_TRUE(second_pf.is_started);
  EXPECT_EQ(second_pf.probes, 1U);
  EXPECT_EQ(missed(), 100U);
}

TEST_F(RealPmd, SentBuffersThatQuietPortsKeepDoNotStopArp) {
  start(ethernet_toml("uplink", "device = 'net_mock_pf0'") +
        ethernet_toml("other", "device = 'net_mock_pf1'", 1));
  for (int i = 0; i < 1100; ++i) {
    ASSERT_TRUE(answers_arp(pf)) << i;
    ASSERT_TRUE(answers_arp(second_pf, 1)) << i;
  }
}

class SharedNetdev : public RealPmd {
 protected:
  void SetUp() override {
    if (!space) GTEST_SKIP() << "needs a network namespace";
    space.run("ip link add name far up type veth peer name near");
    pf.if_index = if_nametoindex("near");
  }
  void TearDown() override {
    pf.is_stalled = false;
    engine.reset();
  }

  void start_on_it() { start(ethernet_toml("uplink", "device = 'net_mock_pf0'\nmtu = 4000")); }
  bool is_silenced() const {
    return space.run("tc filter show dev near ingress").find("bpf") != std::string::npos;
  }

  NetworkNamespace space;
};

TEST_F(SharedNetdev, OneThatTheHostUsesIsRefused) {
  space.run("ip address add 192.0.2.1/24 dev near");
  EXPECT_THAT([this] { start_on_it(); },
              ThrowsMessage<Error>(HasSubstr("the kernel has an address on near")));
  EXPECT_FALSE(pf.is_started);
  EXPECT_FALSE(find_ethdev(pf.name));
}

TEST_F(SharedNetdev, AFreeOneIsSilencedAndThenRestored) {
  start_on_it();
  ASSERT_TRUE(comes_up());
  EXPECT_TRUE(is_silenced());
  EXPECT_THAT(space.run("ip link show near"), HasSubstr("mtu 4000"));
  const unsigned queries = pf.link_queries;
  run(1s);
  EXPECT_EQ(pf.link_queries, queries);
  space.run("ip link set far down");
  EXPECT_TRUE(eventually([this] { return !uplink().is_up(); }));
  engine.reset();
  EXPECT_FALSE(is_silenced());
  EXPECT_THAT(space.run("ip link show near"), HasSubstr("mtu 1500"));
}

TEST_F(SharedNetdev, GroupsChangeWithoutANewListForThePmd) {
  start_on_it();
  const IpAddress vrrp = IpAddress::parse("224.0.0.18").value();
  const auto is_joined = [this] {
    return space.run("ip maddress show dev near").find("01:00:5e:00:00:12") != std::string::npos;
  };
  uplink().join(vrrp);
  EXPECT_TRUE(eventually(is_joined));
  uplink().leave(vrrp);
  EXPECT_TRUE(eventually(std::not_fn(is_joined)));
  EXPECT_TRUE(pf.has_all_multicast);
  EXPECT_EQ(pf.multicast_lists, 0U);
}

TEST_F(SharedNetdev, TheControlCoreDoesNotWaitForItsDriver) {
  start_on_it();
  ASSERT_TRUE(comes_up());
  space.run("ip link set far down");
  ASSERT_TRUE(eventually([this] { return !uplink().is_up(); }));
  const unsigned queries = pf.link_queries;
  pf.is_stalled = true;  // as if another thread held RTNL
  space.run("ip link set far up");
  ASSERT_TRUE(eventually([&] { return pf.link_queries > queries; }));
  uplink().join(IpAddress::parse("224.0.0.18").value());
  pf.missed = 3;
  run(1s);
  EXPECT_EQ(missed(), 3U);
  pf.is_stalled = false;
  EXPECT_TRUE(comes_up());
}

TEST_F(SharedNetdev, OneThatReturnsIsTakenOnlyOnceItIsFree) {
  start_on_it();
  pf.remove();
  space.run(
      "ip link del near; ip link add name far up type veth peer name near;"
      "ip address add 192.0.2.1/24 dev near");
  pf.if_index = if_nametoindex("near");
  pf.is_present = true;
  ASSERT_TRUE(eventually(
      [this] { return uplink().obstacle().find("has an address") != std::string::npos; }));
  EXPECT_FALSE(is_silenced());
  space.run("ip address flush dev near");
  ASSERT_TRUE(comes_up());
  EXPECT_TRUE(is_silenced());
  EXPECT_TRUE(answers_arp(pf));
}

}  // namespace
}  // namespace ipoib
