// What a real adapter is like: slow to change a QP, and strict about memory and rates.
#include <rte_mbuf.h>

#include <algorithm>

#include "control/engine.hpp"
#include "engine/site_test.hpp"

namespace ipoib {
namespace {

// Host 0 is connected and host 1 is not. Their traffic flows while the control core is in a verb.
class SlowAdapter : public SiteTest, public testing::WithParamInterface<const char*> {
 protected:
  // More than either receive ring holds.
  static constexpr unsigned rounds_per_command = 70;
  static constexpr Duration past_timewait = 11s;

  Site& start(unsigned other_hosts, bool with_storage = false) {
    site_ = &running({.connected = true,
                      .with_storage = with_storage,
                      .fabric0_keys = fmt::format("queues = '{}'\n", GetParam())},
                     1);
    EXPECT_TRUE(site_->talks_with(site_->add_host()));
    for (unsigned i = 0; i < other_hosts; ++i) {
      const soft::HostIndex host = site_->add_host({.connected_mode = true});
      EXPECT_TRUE(site_->is_reached_by(host, Family::ipv4, 9000));
      EXPECT_TRUE(site_->reaches(host, Family::ipv4, 9000));
    }
    receives_ = site_->fabric.resources(0).posted_receives;
    return *site_;
  }

  void slow_down(unsigned rounds = rounds_per_command) {
    site_->at_hosts.clear();
    site_->fabric.slow_qp_commands(0, [this, rounds] {
      ++commands_;
      for (unsigned i = 0; i < rounds; ++i) exchange_packets();
    });
  }

  void expect_nothing_lost() {
    site_->fabric.slow_qp_commands(0, nullptr);
    site_->settle();
    EXPECT_GT(sent_, 0U);
    EXPECT_EQ(late_, 0U);
    EXPECT_EQ(site_->at_hosts.size(), sent_);
    EXPECT_EQ(site_->fabric.lost(soft::Loss::no_buffer), 0U);
    EXPECT_EQ(site_->fabric.resources(0).posted_receives, receives_);
  }

  size_t rc_qps() const { return site_->fabric.qpns(0, IBV_QPT_RC).size(); }

  unsigned commands_ = 0;

 private:
  void exchange_packets() {
    const size_t before = site_->at_hosts.size();
    site_->fabric.advance(site_->now());
    const size_t earlier = site_->at_hosts.size() - before;
    for (const soft::HostIndex from : {0, 1}) {
      site_->fabric.host_send(from, udp(site_->address_of(from), site_->address_of(1 - from)));
    }
    site_->engine().context().workers().turn();
    site_->fabric.advance(site_->now());
    sent_ += 2;
    late_ += site_->at_hosts.size() - before - earlier == 2 ? 0 : 1;
  }

  Site* site_ = nullptr;
  size_t receives_ = 0;
  size_t sent_ = 0;
  size_t late_ = 0;
};

TEST_P(SlowAdapter, AClosingConnectionCostsOtherPeersNothing) {
  Site& site = start(1);
  site.fabric.host_disconnect(2);
  slow_down();
  site.run(past_timewait);
  EXPECT_EQ(rc_qps(), 2U);
  expect_nothing_lost();
}

TEST_P(SlowAdapter, ManyConnectionsCloseInBatches) {
  constexpr unsigned hosts = 100;
  Site& site = start(hosts);
  for (unsigned host = 2; host < 2 + hosts; ++host) site.fabric.host_disconnect(host);
  slow_down(/*rounds=*/1);
  unsigned most_in_a_step = 0;
  for (const Instant end = site.now() + past_timewait; site.now() < end; site.run(Site::step)) {
    commands_ = 0;
    site.engine().step(site.now());
    most_in_a_step = std::max(most_in_a_step, commands_);
  }
  EXPECT_EQ(rc_qps(), 2U);
  EXPECT_GT(most_in_a_step, 2U);
  EXPECT_LE(most_in_a_step, 32U);
  expect_nothing_lost();
}

TEST_P(SlowAdapter, ResettingOrRemovingAnotherPartitionsQpCostsNothing) {
  Site& site = start(0, /*with_storage=*/true);
  const Qpn fabric0 = site.fabric.host_neighbour(1, ip("10.1.0.1")).value().qpn;
  slow_down();
  for (const Qpn qpn : site.fabric.qpns(0)) {
    if (qpn != fabric0) site.fabric.break_qps(0, qpn);
  }
  site.run(100ms);
  EXPECT_EQ(site.logged("storage: resetting QP"), 1U);
  const std::string toml = site.configuration();
  site.reload(toml.substr(0, toml.rfind("[[infiniband]]")));
  site.run(100ms);
  EXPECT_EQ(site.fabric.qpns(0), std::vector{fabric0});
  expect_nothing_lost();
}

// The provider would discard those completions, and the SRQ would be short of them for ever.
TEST_P(SlowAdapter, WhatAQpReceivesAsItClosesGoesBackToTheRing) {
  Site& site = start(1);
  const size_t receives = site.fabric.resources(0).posted_receives;
  const std::vector<Qpn> qpns = site.fabric.qpns(0, IBV_QPT_RC);
  unsigned injected = 0;
  site.fabric.slow_qp_commands(0, [&] {
    for (const Qpn qpn : {qpns.at(2), qpns.at(3)}) {
      injected += site.fabric.inject(0, qpn, {.bytes = Packet(100)}) ? 1 : 0;
    }
  });
  site.fabric.host_disconnect(2);
  site.run(past_timewait);
  site.fabric.slow_qp_commands(0, nullptr);
  EXPECT_GT(injected, 0U);
  EXPECT_EQ(rc_qps(), 2U);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, receives);
}

TEST_P(SlowAdapter, NoStepWaitsForAnEventThatNeverComes) {
  Site& site = start(1);
  site.fabric.withhold_last_wqe_events(0);
  site.fabric.host_disconnect(2);
  slow_down();
  for (const Instant end = site.now() + past_timewait; commands_ == 0 && site.now() < end;) {
    site.run(Site::step);
  }
  EXPECT_EQ(rc_qps(), 4U);
  site.run(past_timewait);
  EXPECT_EQ(rc_qps(), 2U);
  expect_nothing_lost();

  site.fabric.break_qps(0, site.fabric.qpns(0).at(0));
  EXPECT_TRUE(site.within(1s, [&] { return site.talks_with(1); }));
}

INSTANTIATE_TEST_SUITE_P(Backends, SlowAdapter, testing::Values("direct", "verbs"),
                         [](const auto& test) { return test.param; });

class ForeignMemory : public SiteTest, public testing::WithParamInterface<const char*> {};

// As from an Ethernet driver that attaches buffers of its own, like mlx5 with mprq_en=1.
TEST_P(ForeignMemory, IsCopiedInOrderAndFailsNoQp) {
  Site& site =
      running({.connected = true, .fabric0_keys = fmt::format("queues = '{}'\n", GetParam())}, 1);
  ASSERT_TRUE(site.talks_with(site.add_host()));
  const Pool foreign = create_pool(15, standard_buffer_bytes, SOCKET_ID_ANY, 0);
  for (const auto& [host, size] : {std::pair(0, 1000), std::pair(0, 9000), std::pair(1, 1000)}) {
    std::vector<Packet> sent;
    site.at_hosts.clear();
    for (rte_mempool* pool : {foreign.get(), site.pool(), foreign.get(), site.pool()}) {
      site.ethernet.use_pool(pool);
      sent.push_back(udp(Site::station(), site.address_of(host), size, sent.size()));
      site.ethernet.send(sent.back());
    }
    site.run(100ms);
    ASSERT_EQ(site.at_hosts.size(), sent.size()) << size;
    for (size_t i = 0; i < sent.size(); ++i) {
      EXPECT_TRUE(
          std::ranges::equal(Bytes(sent[i]).subspan(12), Bytes(site.at_hosts[i].ip).subspan(12)));
    }
  }
  EXPECT_EQ(rte_mempool_in_use_count(foreign.get()), 0U);
  EXPECT_EQ(site.dropped(Drop::send_failed), 0U);
}

INSTANTIATE_TEST_SUITE_P(Backends, ForeignMemory, testing::Values("direct", "verbs"),
                         [](const auto& test) { return test.param; });

struct RateCase {
  uint8_t port, record, for_path, for_group;
};

class StaticRate : public SiteTest, public testing::WithParamInterface<RateCase> {};

TEST_P(StaticRate, LimitsOnlyWhatIsTrulySlowerThanThePort) {
  const RateCase rates = GetParam();
  const Site& site = running({.fabric = {.ports = {{.rate = rates.port}}}}, 0);
  const HcaPort& port = site.engine().topology().hca_ports().front();
  EXPECT_EQ(port.address_for(PathRecord{.rate = {rates.record}}).static_rate, rates.for_path);
  EXPECT_EQ(port.address_for(McMemberRecord{.rate = {rates.record}}).static_rate, rates.for_group);
}

// The SA's codes.
constexpr uint8_t gbps_40 = 7, gbps_100 = 16, gbps_400 = 21, gbps_800 = 23, gbps_1200 = 24;

INSTANTIATE_TEST_SUITE_P(Rates, StaticRate,
                         testing::Values(RateCase{gbps_100, gbps_100, 0, 0},
                                         RateCase{gbps_100, gbps_40, gbps_40, gbps_40},
                                         RateCase{gbps_400, gbps_100, gbps_100, gbps_100},
                                         RateCase{gbps_400, gbps_40, 0, gbps_40},
                                         RateCase{gbps_1200, gbps_800, 0, 0},
                                         RateCase{gbps_100, 63, 0, 0}));

}  // namespace
}  // namespace ipoib
