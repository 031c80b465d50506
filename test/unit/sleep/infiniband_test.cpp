// Armed CQs, and the depth of receive rings.
#include "control/engine.hpp"
#include "device/ring_depth.hpp"
#include "engine/site_test.hpp"
#include "sleeper.hpp"

namespace ipoib {
namespace {

class ArmedCqs : public SiteTest,
                 public testing::WithParamInterface<std::tuple<std::string, bool>> {
 protected:
  void SetUp() override {
    const auto& [queues, connected] = GetParam();
    site = &running(
        {.connected = connected, .fabric0_keys = fmt::format("queues = '{}'\n", queues)}, 1);
    ASSERT_EQ(site->queues(), queues);
    // More than a datagram holds, so it must take the connection.
    if (connected) size = 9000;
    ASSERT_TRUE(site->is_reached_by(0, Family::ipv4, size));
  }

  IpoibQueue& queue() const {
    return *site->engine().topology().hca_ports().front().queues().queue(0);
  }
  void send() const { site->fabric.host_send(0, udp(site->address_of(0), Site::station(), size)); }

  Site* site = nullptr;
  size_t size = 64;
};

INSTANTIATE_TEST_SUITE_P(, ArmedCqs,
                         testing::Combine(testing::Values("direct", "verbs"), testing::Bool()),
                         [](const auto& test) {
                           return std::get<0>(test.param) +
                                  (std::get<1>(test.param) ? "Connected" : "Datagram");
                         });

TEST_P(ArmedCqs, EndASleepForEachPacket) {
  Sleeper(queue()).expect_woken_each_time_by([&] { send(); });
}

TEST_P(ArmedCqs, AreArmedAgainAfterAnEventThatCameWhileTheWorkerWasAwake) {
  Sleeper sleeper(queue());
  queue().after_sleep(sleeper.arm());
  send();
  EXPECT_EQ(sleeper.poll(), 1U);
  sleeper.settle();
  sleeper.expect_woken_only_by([&] { send(); });
}

// Its completion raises no event, and its buffer is to be freed.
TEST_P(ArmedCqs, ASendInFlightBoundsTheSleep) {
  site->ethernet.send(udp(Site::station(), site->address_of(0)));
  Workers& workers = site->engine().context().workers();
  ASSERT_TRUE(workers.turn());
  Sleeper sleeper(queue());
  EXPECT_EQ(sleeper.arm().limit(), Sleep::longest_between_polls);
  site->settle();
  EXPECT_EQ(sleeper.arm().limit(), Sleep::longest);
}

TEST(RingDepths, FollowTheRate) {
  EXPECT_EQ(ring_lasts(1024, 2048, 100'000), 167'772ns);
  EXPECT_EQ(receive_depth_for(10'000, 2048), 1024U);
  EXPECT_EQ(receive_depth_for(56'000, 2048), 2048U);
  EXPECT_EQ(receive_depth_for(100'000, 2048), 4096U);
  EXPECT_EQ(receive_depth_for(200'000, 2048), 8192U);
  EXPECT_EQ(receive_depth_for(800'000, 2048), 8192U);
  EXPECT_EQ(receive_depth_for(25'000, 1500), 1024U);
  EXPECT_EQ(receive_depth_for(0, 2048), 4096U);
}

using PostedReceives = SiteTest;

TEST_F(PostedReceives, AreFewAtTenGigabits) {
  const Site& site = running({.fabric = {.ports = {{.rate = 3}}}, .full_size = true}, 1);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, 1023U);
}

TEST_F(PostedReceives, AreManyAtAHundredGigabits) {
  const Site& site = running({.fabric = {.ports = {{.rate = 16}}}, .full_size = true}, 1);
  EXPECT_EQ(site.fabric.resources(0).posted_receives, 4095U);
}

}  // namespace
}  // namespace ipoib
