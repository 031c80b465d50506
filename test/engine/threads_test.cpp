// The whole engine in real time, with two workers on lcores of their own and with host interfaces.
// It is for the sanitizers: traffic flows every way while the control core reloads and repairs.
//
//   hosts 10.1.0.2, ... -- fabric0 [gateway] uplink0 -- 198.51.100.2, in a namespace of its own
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.hpp"
#include "built_in.hpp"
#include "control/engine.hpp"
#include "engine/holding_stage.hpp"
#include "engine/site.hpp"
#include "engine/udp_socket.hpp"
#include "manage/daemon/reports.hpp"
#include "protocol/wire/ip.hpp"
#include "unit/port/network_namespace.hpp"

namespace ipoib {
namespace {

struct Variant {
  const char* name;
  const char* fabric0_keys;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

class Threads : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    if (!gateway) GTEST_SKIP() << "needs the privilege to make a network namespace";
    gateway.run("ip link set lo up; ip link add wire0 up type veth peer name eth0 netns " +
                far.path());
    far.run(
        "ip link set eth0 up; ip address add 198.51.100.2/24 dev eth0;"
        "ip route add default via 198.51.100.1");
    station_.emplace();
    gateway.enter();
    host_stack_.emplace();

    for (int i = 0; i < 4; ++i) add_host();
    fabric.observe_hosts([this](const soft::HostPacket& packet) { count(packet); });
    Context::Settings settings;
    settings.workers.lcores = {1, 2};
    settings.stage = &stage;
    engine_.emplace(loop_, built_in_drivers(fabric), settings, file(""), Clock::now());
    ASSERT_TRUE(flows());
  }

  void TearDown() override {
    if (!engine_) return;
    stage.release();
    EXPECT_FALSE(stage.has_given_up());
    if (HasFailure()) std::puts(report(*engine_, "drops").c_str());
    engine_.reset();
    EXPECT_EQ(fabric.misuses(), std::vector<std::string>{});
    EXPECT_EQ(fabric.resources(0).qps, 0);
  }

  void add_host() {
    fabric.add_host({.ipv4 = IpPrefix::host(address_of(hosts_)),
                     .ipv4_gateway = own_,
                     .connected_mode = hosts_ % 2 == 0});
    ++hosts_;
  }

  Workers& workers() { return engine_->context().workers(); }
  Rcu& rcu() { return engine_->context().tables().rcu; }
  api::Json reported(const char* name) { return api::Json::parse(report(*engine_, name)); }

  bool eventually(const std::function<bool()>& is_so) {
    for (const Instant end = Clock::now() + 30s; Clock::now() < end; step()) {
      if (is_so()) return true;
    }
    return false;
  }

  // Whether every host's packets are routed to the next host.
  testing::AssertionResult hosts_are_routed() {
    run(30ms);
    routed_from_.clear();
    const auto is_done = [this] {
      return routed_from_.size() == hosts_ &&
             std::ranges::all_of(routed_from_, [](const auto& from) { return from.second >= 20; });
    };
    return testing::AssertionResult(eventually(is_done)) << routed_from_.size() << " hosts are";
  }

  void begin_reload() { engine_->begin_reload(file(""), engine_->policy().compile({})); }
  void reload(std::string_view more) { engine_->reload(file(more)); }

  void run(Duration time) {
    for (const Instant end = Clock::now() + time; Clock::now() < end;) step();
  }

  // Whether packets arrive by every way, within a time that suits a slow machine.
  testing::AssertionResult flows() {
    run(30ms);
    arrived_ = {};
    const auto is_done = [this] { return std::ranges::min(arrived_) >= 20; };
    eventually(is_done);
    // They read what the workers are writing.
    for (const char* name : {"status", "drops", "workers", "neighbours", "rules"}) {
      EXPECT_FALSE(api::Json::parse(report(*engine_, name)).is_null());
    }
    return testing::AssertionResult(is_done()) << testing::PrintToString(arrived_);
  }

  HoldingStage stage;
  NetworkNamespace far;
  NetworkNamespace gateway;
  soft::FaultyFabric fabric{{.partitions = {{}, {.pkey = Site::storage}}}};

 private:
  enum Way : uint8_t { to_station, to_host_stack, from_station, from_host_stack, between_hosts };

  static config::Config file(std::string_view more) {
    return config::parse(fmt::format("[[infiniband]]\nname = 'fabric0'\ndevice = 'soft0'\n{}\n"
                                     "addresses = ['10.1.0.1/16']\n"
                                     "[[ethernet]]\nname = 'uplink0'\ndevice = 'wire0'\n"
                                     "addresses = ['198.51.100.1/24']\n{}",
                                     GetParam().fabric0_keys, more),
                         "threads.toml");
  }

  IpAddress address_of(soft::HostIndex host) const { return own_.plus(host + 1); }

  void count(const soft::HostPacket& packet) {
    if (packet.multicast || packet.ip[offsetof(Ipv4Header, protocol)] != ip_protocol::udp) return;
    const IpAddress source = source_of(packet.ip);
    if (source != Site::station() && source != own_) ++routed_from_[source];
    ++arrived_.at(source == Site::station() ? from_station
                  : source == own_          ? from_host_stack
                                            : between_hosts);
  }

  void send_every_way() {
    const auto port = uint16_t(1024 + ++round_ % 64);  // flows for both workers
    for (soft::HostIndex host = 0; host < hosts_; ++host) {
      const IpAddress address = address_of(host);
      for (const IpAddress& to : {Site::station(), own_, address_of((host + 1) % hosts_)}) {
        fabric.host_send(host, udp(address, to, 200, round_, port));
      }
      station_->send(address, 1000);
      host_stack_->send(address, 1000);
    }
    host_stack_->send(Site::station());
    station_->send(own_.plus(1000 + round_ % 64));  // nobody's, so it waits at the control core
  }

  void step() {
    send_every_way();
    const Instant now = Clock::now();
    fabric.advance(now);
    engine_->step(now);
    loop_.run_once(1ms);
    arrived_[to_station] += station_->drain();
    arrived_[to_host_stack] += host_stack_->drain();
  }

  IpAddress own_ = ip("10.1.0.1");
  std::optional<UdpSocket> station_;
  std::optional<UdpSocket> host_stack_;
  EventLoop loop_;
  std::optional<Engine> engine_;
  std::array<size_t, between_hosts + 1> arrived_{};
  std::map<IpAddress, size_t> routed_from_;
  soft::HostIndex hosts_ = 0;
  uint32_t round_ = 0;
};

TEST_P(Threads, TrafficOutlastsReloads) {
  for (const char* more : {
           "[[rule]]\nname = 'all'\naction = 'count'\n",
           "[[rule]]\nname = 'word'\npayload = 'secret'\naction = 'drop'\n",
           "[[infiniband]]\nname = 'storage'\ndevice = 'soft0'\npkey = 2\n",
           "[[ethernet]]\nname = 'tagged'\ndevice = 'wire0'\nvlan = 7\n",
           "[[route]]\nto = 'default'\nvia = ['10.1.0.2', '10.1.0.3']\n",
           "[[multicast_proxy]]\nupstream = 'uplink0'\ndownstream = 'fabric0'\n",
           "[[dhcp_relay]]\ninterface = 'fabric0'\nservers = '198.51.100.2'\n",
           "",
       }) {
    reload(more);
    ASSERT_TRUE(flows()) << more;
  }
}

TEST_P(Threads, TrafficOutlastsChangesInLinux) {
  for (const char* commands : {
           "ip route add 10.1.0.2/32 via 10.1.0.2 dev fabric0 onlink",
           "ip link set fabric0 mtu 1400",
           "ip address add 239.1.2.3/32 dev fabric0 autojoin",
           "ip link set fabric0 down; ip link set fabric0 up",
       }) {
    gateway.run(commands);
    ASSERT_TRUE(flows()) << commands;
  }
}

TEST_P(Threads, TrafficOutlastsFaults) {
  const auto for_a_while = [this](void (soft::Faults::*set)(soft::PortIndex, bool)) {
    (fabric.*set)(0, false);
    run(50ms);
    (fabric.*set)(0, true);
  };
  const std::vector<std::pair<const char*, std::function<void()>>> faults{
      {"the SM restarts", [&] { fabric.restart_sm(); }},
      {"our LID changes", [&] { fabric.change_lid(0); }},
      {"a peer's LID changes", [&] { fabric.change_host_lid(0); }},
      {"a peer disconnects", [&] { fabric.host_disconnect(2); }},
      {"a send fails", [&] { fabric.fail_next_send(0); }},
      {"QPs break", [&] { fabric.break_qps(0); }},
      {"CQs break", [&] { fabric.break_cqs(0); }},
      {"the cable is replugged", [&] { for_a_while(&soft::Faults::set_link); }},
      {"the device vanishes", [&] { for_a_while(&soft::Faults::set_device_present); }},
  };
  for (const auto& [name, cause] : faults) {
    cause();
    ASSERT_TRUE(flows()) << name;
  }
}

TEST_P(Threads, AStuckWorkerIsNamedAndAnotherTakesItsPeers) {
  stage.hold(1);
  ASSERT_TRUE(eventually([&] { return stage.is_holding() && workers().stuck() == 1; }));
  EXPECT_FALSE(workers().are_responsive());
  EXPECT_EQ(reported("status").at("stuck_worker"), 1);
  EXPECT_EQ(reported("workers").at(1).at("state"), "stuck");
  EXPECT_NE(reported("doctor").dump().find("worker 1 is stuck"), std::string::npos);
  EXPECT_THROW(begin_reload(), Error);
  add_host();
  ASSERT_TRUE(hosts_are_routed());

  stage.release();
  ASSERT_TRUE(eventually([&] { return !workers().stuck() && workers().are_responsive(); }));
  ASSERT_TRUE(flows());
  const uint64_t packets = workers()[1].packets();
  EXPECT_TRUE(eventually([&] { return workers()[1].packets() > packets + 100; }));
}

TEST_P(Threads, RoutesWaitWhileTooMuchIsRetiredBehindAStuckWorker) {
  stage.hold(1);
  ASSERT_TRUE(eventually([&] { return stage.is_holding(); }));
  rcu().retire([] {}, Rcu::most_retired_bytes);
  run(1ms);
  gateway.run("ip route add 203.0.113.0/24 via 10.1.0.2");
  const auto has_route = [&] {
    return reported("routes").dump().find("203.0.113.0") != std::string::npos;
  };
  run(100ms);
  EXPECT_FALSE(has_route());
  stage.release();
  EXPECT_TRUE(eventually(has_route));
}

// The first worker is the one that hears ARP requests, and sends for the control core.
TEST_P(Threads, FaultsAreMendedBesideAStuckWorkerOrAfterIt) {
  stage.hold(0);
  ASSERT_TRUE(eventually([&] { return stage.is_holding(); }));
  const std::vector<std::pair<const char*, std::function<void()>>> faults{
      {"the MTU changes", [&] { gateway.run("ip link set fabric0 mtu 1400"); }},
      {"a host is new", [&] { add_host(); }},
      {"the SM restarts", [&] { fabric.restart_sm(); }},
      {"a peer's LID changes", [&] { fabric.change_host_lid(0); }},
      {"QPs break", [&] { fabric.break_qps(0); }},
  };
  for (const auto& [name, cause] : faults) {
    cause();
    ASSERT_TRUE(hosts_are_routed()) << name;
  }

  fabric.break_cqs(0);
  run(50ms);
  fabric.set_device_present(0, false);
  ASSERT_TRUE(eventually([&] { return reported("status")["interfaces"][0]["state"] == "down"; }));
  fabric.set_device_present(0, true);
  run(300ms);
  EXPECT_TRUE(stage.is_holding());
  stage.release();
  ASSERT_TRUE(flows());
}

INSTANTIATE_TEST_SUITE_P(Queues, Threads,
                         testing::Values(Variant{"Direct", "queues = 'direct'"},
                                         Variant{"Verbs", "queues = 'verbs'"},
                                         Variant{"Connected", "mode = 'connected'"}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace ipoib
