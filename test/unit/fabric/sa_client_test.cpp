#include <gtest/gtest.h>

#include "model_sa.hpp"
#include "protocol/fabric/traps.hpp"

namespace ipoib::fabric::test {
namespace {

class SaClientTest : public testing::Test {
 protected:
  void ask(uint32_t peer, Priority priority = Priority::path) {
    tickets.push_back(sa.client.submit(
        priority, {.record = PathRecord{.dgid = peer_gid(peer)}},
        [this, peer](const SaMessage&, Instant) { answered.push_back(peer); }, sa.now));
  }
  void wake() {
    ask(0);
    sa.run(10ms);
    answered.clear();
    sa.sent.clear();
  }

  ModelSa sa;
  std::vector<SaClient::Ticket> tickets;
  std::vector<uint32_t> answered;
};

TEST_F(SaClientTest, SendsNothingWhileThePortIsInactive) {
  sa.client.set_port(std::nullopt, sa.now);
  ask(1);
  sa.run(5s);
  EXPECT_TRUE(sa.sent.empty());
  sa.client.set_port(SaPort{our_gid, sm_lid}, sa.now);
  sa.run(2ms);
  EXPECT_EQ(answered.size(), 1);
  EXPECT_EQ(std::get<PathRecord>(sa.sent.at(0).message.record).sgid, our_gid);
}

TEST_F(SaClientTest, TakesOnlyTheSmsAnswerToAPendingRequest) {
  sa.loss_percent = 100;
  ask(1);
  const SaMessage right = response_to(sa.sent.at(0).message);
  std::vector<SaMessage> wrong(5, right);
  wrong[0].transaction += 1;
  wrong[1].transaction += 0x100;
  wrong[2].method = MadMethod::remove_response;
  wrong[3].record = McMemberRecord{.mgid = peer_gid(1)};
  wrong[4].record = PathRecord{.dgid = peer_gid(2)};
  for (const SaMessage& message : wrong) sa.client.on_mad(sm_lid, encode(message), sa.now);
  sa.client.on_mad(Lid{9}, encode(right), sa.now);
  sa.client.on_mad(sm_lid, Mad{}, sa.now);
  EXPECT_TRUE(answered.empty());
  EXPECT_EQ(sa.client.state(), SaState::awaiting_first_answer);
  EXPECT_EQ(sa.client.counters().unmatched, 5);
  EXPECT_EQ(sa.client.counters().wrong_sender, 1);
  EXPECT_EQ(sa.client.counters().malformed, 1);

  sa.client.on_mad(sm_lid, encode(right), sa.now);
  sa.client.on_mad(sm_lid, encode(right), sa.now);
  EXPECT_EQ(answered.size(), 1);
}

TEST_F(SaClientTest, ProbesASilentSaSlowlyAndResumesAtOnce) {
  sa.loss_percent = 100;
  for (uint32_t peer = 0; peer < 500; ++peer) ask(peer);
  sa.run(40s);
  EXPECT_NEAR(sa.sent.size(), 54, 2);
  sa.loss_percent = 0;
  sa.run(800ms);
  EXPECT_EQ(answered.size(), 500);
  EXPECT_EQ(sa.states,
            (std::vector{SaState::awaiting_first_answer, SaState::silent, SaState::answering}));
}

TEST_F(SaClientTest, AnSaThatFallsSilentGetsOneWindowAndThenProbes) {
  wake();
  sa.loss_percent = 100;
  for (uint32_t peer = 0; peer < 500; ++peer) ask(peer);
  sa.run(30s);
  EXPECT_LE(sa.sent.size(), SaClient::window + 40);
}

TEST_F(SaClientTest, ABusySaIsAskedSlowly) {
  wake();
  sa.refuse = [](const SaMessage&) { return MadStatus::busy; };
  ask(1);
  sa.run(10ms);
  for (uint32_t peer = 2; peer <= 100; ++peer) ask(peer);
  sa.run(30s);
  EXPECT_LE(sa.sent.size(), 42);
  EXPECT_EQ(sa.client.state(), SaState::busy);
  EXPECT_TRUE(answered.empty());
  sa.refuse = {};
  sa.run(2s);
  EXPECT_EQ(answered.size(), 100);
}

TEST_F(SaClientTest, TakesAnAnswerThatComesAfterSeveralRepeats) {
  sa.delay = 4s;
  ask(1);
  sa.run(4010ms);
  EXPECT_EQ(answered.size(), 1);
  EXPECT_NE(sa.sent.at(0).message.transaction, sa.sent.at(1).message.transaction);
}

TEST_F(SaClientTest, UrgentRequestsGoFirstButNoneStarves) {
  wake();
  for (uint32_t peer = 10; peer < 2000; ++peer) ask(peer);
  ask(1, Priority::background);
  ask(2, Priority::broadcast_join);
  sa.run(1s);
  for (const uint32_t peer : {1, 2}) {
    EXPECT_LT(std::ranges::find(answered, peer) - answered.begin(), SaClient::window + 12);
  }
}

TEST_F(SaClientTest, ARequestThatIsIgnoredBlocksNoOther) {
  sa.ignore = [](const SaMessage& request) {
    return std::get<PathRecord>(request.record).dgid == peer_gid(1);
  };
  ask(1, Priority::broadcast_join);
  ask(2, Priority::background);
  sa.run(3s);
  EXPECT_EQ(answered, std::vector<uint32_t>{2});
}

TEST_F(SaClientTest, DestroyingATicketCancels) {
  ask(1);
  ask(2);
  tickets.clear();
  sa.run(5s);
  EXPECT_TRUE(answered.empty());
  EXPECT_EQ(sa.sent.size(), 1);
  EXPECT_EQ(sa.client.backlog() + sa.client.in_flight(), 0);
  EXPECT_EQ(sa.client.state(), SaState::answering);
}

TEST_F(SaClientTest, TheBacklogIsBoundedForEachPriority) {
  sa.client.set_port(std::nullopt, sa.now);
  for (uint32_t peer = 0; peer <= SaClient::backlog_per_priority; ++peer) ask(peer);
  EXPECT_FALSE(tickets.back().pending());
  ask(0, Priority::join);
  EXPECT_TRUE(tickets.back().pending());
  EXPECT_EQ(sa.client.counters().backlog_full, 1);
}

class TrapsTest : public testing::Test {
 protected:
  void start(bool owns_reports) {
    traps.emplace(sa.client, owns_reports,
                  [this](Trap trap, const Gid& gid, Instant) { heard.emplace_back(trap, gid); });
  }
  void run(Duration span) {
    sa.run(span, [this] { traps->advance(sa.now); });
  }

  ModelSa sa;
  std::optional<Traps> traps;
  std::vector<std::pair<Trap, Gid>> heard;
};

TEST_F(TrapsTest, SubscribesAgainToEachNewSm) {
  start(true);
  run(100ms);
  EXPECT_TRUE(traps->subscribed());
  EXPECT_EQ(std::exchange(sa.subscriptions, {}).size(), 4);
  sa.client.set_port(std::nullopt, sa.now);
  run(100ms);
  sa.client.set_port(SaPort{our_gid, sm_lid}, sa.now);
  run(100ms);
  EXPECT_EQ(std::exchange(sa.subscriptions, {}).size(), 4);
  traps->refresh(sa.now);
  run(100ms);
  EXPECT_EQ(sa.subscriptions.size(), 4);
  traps->unsubscribe(sa.now);
  EXPECT_TRUE(sa.subscriptions.empty());
}

TEST_F(TrapsTest, AsksForNothingUnlessItOwnsReports) {
  start(false);
  traps->refresh(sa.now);
  run(5s);
  EXPECT_TRUE(sa.sent.empty());
}

TEST_F(TrapsTest, BacksOffWhenRefused) {
  sa.refuse = [](const SaMessage&) { return MadStatus::denied; };
  start(true);
  run(60s);
  EXPECT_EQ(sa.sent.size(), 6);
}

TEST_F(TrapsTest, AnswersAndPassesOnOnlyTheSmsReports) {
  start(false);
  sa.report(Trap::port_in_service, peer_gid(1), Lid{9});
  EXPECT_TRUE(sa.sent.empty());
  sa.report(Trap{128}, peer_gid(2));
  sa.report(Trap::port_out_of_service, peer_gid(3));
  EXPECT_EQ(heard, (std::vector{std::pair{Trap::port_out_of_service, peer_gid(3)}}));
  ASSERT_EQ(sa.sent.size(), 2);
  EXPECT_EQ(sa.sent[1].message.method, MadMethod::report_response);
  EXPECT_EQ(sa.sent[1].message.transaction, 0x1122334455667788);
}

}  // namespace
}  // namespace ipoib::fabric::test
