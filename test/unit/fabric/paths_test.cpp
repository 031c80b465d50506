#include "protocol/fabric/paths.hpp"

#include <gtest/gtest.h>

#include "model_sa.hpp"

namespace ipoib::fabric::test {
namespace {

class PathsTest : public testing::Test, public Paths::Listener {
 protected:
  void path_ready(const Gid& gid, const PathRecord& record, Instant /*now*/) override {
    if (release_when_ready) paths->release(gid);
    lids.push_back(record.dlid);
  }
  void path_failed(const Gid& /*gid*/, std::string_view cause, Instant /*now*/) override {
    failures.emplace_back(cause);
  }

  void run(Duration span) {
    sa.run(span, [this] { paths->advance(sa.now); });
  }
  void acquire(uint32_t peers) {
    for (uint32_t number = 0; number < peers; ++number) {
      sa.ports[peer_gid(number)] = Lid(number + 3);
      ASSERT_TRUE(paths->acquire(peer_gid(number), sa.now));
    }
  }
  void resolve(uint32_t peers) {
    acquire(peers);
    run(200ms);
    ASSERT_EQ(std::exchange(lids, {}).size(), peers);
    sa.sent.clear();
  }

  ModelSa sa;
  std::optional<Paths> paths{std::in_place, sa.client, default_pkey, *this, 1};
  const Gid peer = peer_gid(0);
  std::vector<Lid> lids;
  std::vector<std::string> failures;
  bool release_when_ready = false;
};

TEST_F(PathsTest, AsksOnceForAllUsersAndNeverPolls) {
  acquire(1);
  acquire(1);
  run(10min);
  ASSERT_EQ(sa.sent.size(), 1);
  EXPECT_EQ(sa.sent[0].message.mask, 0x340c);
  EXPECT_EQ(std::get<PathRecord>(sa.sent[0].message.record).pkey, Pkey{0xffff});
  EXPECT_EQ(paths->list().at(0).users, 2);
  paths->release(peer);
  EXPECT_EQ(paths->state(peer), PathState::ready);
  paths->release(peer);
  EXPECT_EQ(paths->find(peer), nullptr);
}

TEST_F(PathsTest, AWholeSubnetResolvesAtTheSasRate) {
  sa.queue_limit = 16;
  acquire(49'000);
  run(50s);
  EXPECT_EQ(lids.size(), 49'000);
  EXPECT_LT(sa.sent.size(), 49'000 * 3 / 2);
}

TEST_F(PathsTest, ASlowSaWithALongQueueIsNotAskedTwice) {
  sa.queue_limit = 10'000;
  acquire(5'000);
  run(5100ms);
  EXPECT_EQ(lids.size(), 5'000);
  EXPECT_EQ(sa.sent.size(), 5'000);
}

TEST_F(PathsTest, HeavyLossIsNotSilence) {
  resolve(1);
  sa.loss_percent = 30;
  acquire(2'000);
  run(10s);
  EXPECT_EQ(lids.size(), 1'999);
  EXPECT_EQ(std::ranges::count(sa.states, SaState::silent), 0);
}

TEST_F(PathsTest, AnUnknownPeerFailsOnceAndIsFoundWithinFourSeconds) {
  ASSERT_TRUE(paths->acquire(peer, sa.now));
  run(60s);
  ASSERT_EQ(failures.size(), 1);
  EXPECT_TRUE(failures[0].starts_with("no records"));
  EXPECT_EQ(paths->state(peer), PathState::failed);
  EXPECT_LT(sa.sent.size(), 35);
  sa.ports[peer] = Lid{7};
  run(3100ms);
  EXPECT_EQ(lids, std::vector{Lid{7}});
}

TEST_F(PathsTest, AnUnusableRecordIsAFailure) {
  sa.ports[peer] = Lid{0xc001};
  ASSERT_TRUE(paths->acquire(peer, sa.now));
  run(10ms);
  EXPECT_EQ(paths->find(peer), nullptr);
  EXPECT_EQ(failures.size(), 1);
}

TEST_F(PathsTest, RefreshIsPacedAndReportsOnlyChanges) {
  resolve(3'000);
  sa.ports[peer_gid(2'999)] = Lid{0x7000};
  paths->refresh_all(sa.now);
  run(1s);
  EXPECT_NEAR(sa.sent.size(), 1'000, 20);
  run(2100ms);
  EXPECT_EQ(sa.sent.size(), 3'000);
  EXPECT_EQ(lids, std::vector{Lid{0x7000}});
}

TEST_F(PathsTest, SilenceNeverTakesAPathAway) {
  resolve(1);
  sa.loss_percent = 100;
  paths->refresh_all(sa.now);
  run(2min);
  EXPECT_NE(paths->find(peer), nullptr);
  EXPECT_EQ(paths->state(peer), PathState::checking);
}

TEST_F(PathsTest, OnlyLastingDenialTakesAPathAway) {
  resolve(1);
  const auto ports = std::exchange(sa.ports, {});
  paths->refresh_all(sa.now);
  run(6s);
  sa.ports = ports;
  run(10s);
  EXPECT_TRUE(failures.empty() && lids.empty());

  sa.ports.clear();
  paths->suspect(peer, sa.now);
  run(12s);
  EXPECT_EQ(paths->find(peer), nullptr);
  EXPECT_EQ(failures.size(), 1);
}

TEST_F(PathsTest, SuspicionCostsOneQueryASecond) {
  resolve(1);
  sa.run(10s, [this] {
    paths->suspect(peer, sa.now);
    paths->suspect(peer_gid(99), sa.now);
    paths->advance(sa.now);
  });
  EXPECT_EQ(sa.sent.size(), 10);
}

TEST_F(PathsTest, AQueryFromBeforeASuspicionDoesNotSatisfyIt) {
  sa.delay = 50ms;
  acquire(1);
  sa.ports[peer] = Lid{8};
  paths->suspect(peer, sa.now);
  run(200ms);
  EXPECT_EQ(lids, (std::vector{Lid{3}, Lid{8}}));
}

TEST_F(PathsTest, ConstantSuspicionStillGetsAnswersFromASlowSa) {
  resolve(1);
  sa.delay = 2s;
  sa.ports[peer] = Lid{8};
  sa.run(3s, [this] {
    paths->suspect(peer, sa.now);
    paths->advance(sa.now);
  });
  EXPECT_EQ(lids, std::vector{Lid{8}});
}

TEST_F(PathsTest, TheListenerMayRelease) {
  release_when_ready = true;
  resolve(100);
  EXPECT_EQ(paths->size(), 0);
}

TEST_F(PathsTest, DestructionCancelsItsQueries) {
  acquire(100);
  paths.reset();
  sa.run(2s);
  EXPECT_EQ(sa.sent.size(), 1);
}

}  // namespace
}  // namespace ipoib::fabric::test
