#include "fixture.hpp"

namespace ipoib::neighbour {
namespace {

class Scale : public testing::Test, public Interface {
 protected:
  Scale() : Interface(LinkType::infiniband, Family::ipv4) {}

  // Hosts numbered below `real_hosts` answer.
  void live(Duration time, uint32_t real_hosts) {
    run(time, [&](const Sent& frame) {
      ++(frame.to ? unicasts : broadcasts);
      const uint32_t number = frame.target.to_v4() - host(0).to_v4();
      if (frame.kind == Kind::request && number < real_hosts) host_answers(number);
    });
  }

  int unicasts = 0;
  int broadcasts = 0;
};

TEST_F(Scale, AWholeSubnetResolvesInTenSecondsAndIsProbedAtABoundedRate) {
  constexpr uint32_t peers = 49000;
  for (uint32_t number = 0; number < peers; ++number) {
    ASSERT_EQ(resolve(host(number)), Resolution::pending);
    if (number % 490 == 489) {
      now += 90ms;
      live(10ms, peers);
    }
  }
  EXPECT_EQ(table.size(), peers);
  EXPECT_EQ(broadcasts, peers);

  all_in_use = true;
  live(32s, peers);
  EXPECT_LE(unicasts, 32 * 2000 + 32);
  EXPECT_EQ(broadcasts, peers);
  EXPECT_LT(std::ranges::max(resolver.neighbours(now), {}, &Neighbour::age).age, 30s);
}

TEST_F(Scale, ScanIsBoundedAndLetsARealHostThrough) {
  host_asks(0);
  in_use.insert(host(0));
  uint32_t scanned = 100;
  // The scan always gets to the budget first.
  const auto scan = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      live(10ms, 3);
      for (int packet = 0; packet < 200; ++packet) resolve(host(scanned++));
    }
  };
  scan(400);

  broadcasts = 0;
  EXPECT_EQ(resolve(host(1)), Resolution::full);
  for (int second = 0; second < 2; ++second) {
    scan(100);
    resolve(host(1));
  }
  scan(100);
  EXPECT_LE(broadcasts, 3 * 800);
  host_asks(2);
  EXPECT_EQ(table.size(), 3U);
  EXPECT_LT(resolver.size(), 2000U);
}

TEST(Limits, AFullTableEvictsNobodyAndStillAnswers) {
  Interface link(LinkType::ethernet, Family::ipv4, 1, {.most_entries = 10, .most_unresolved = 4});
  for (uint32_t number = 0; number < 20; ++number) link.host_asks(number);
  EXPECT_EQ(link.sent.size(), 20U);
  EXPECT_EQ(link.table.size(), 6U);
  for (uint32_t number = 20; number < 24; ++number) {
    EXPECT_EQ(link.resolve(link.host(number)), Resolution::pending);
    link.host_answers(number);
  }
  EXPECT_EQ(link.resolve(link.host(24)), Resolution::full);
  EXPECT_EQ(link.table.size(), 10U);
}

TEST(Limits, UnresolvedEntriesLeaveRoomForLiveOnes) {
  Interface link(LinkType::ethernet, Family::ipv4, 1, {.most_entries = 10, .most_unresolved = 4});
  for (uint32_t number = 0; number < 20; ++number) link.resolve(link.host(number));
  EXPECT_EQ(link.resolver.size(), 4U);
  for (uint32_t number = 20; number < 26; ++number) link.host_asks(number);
  EXPECT_EQ(link.table.size(), 6U);
}

}  // namespace
}  // namespace ipoib::neighbour
