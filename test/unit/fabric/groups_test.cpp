#include "protocol/fabric/groups.hpp"

#include <gtest/gtest.h>

#include "model_sa.hpp"

namespace ipoib::fabric::test {
namespace {

const Gid broadcast = broadcast_mgid(default_pkey);

Gid ipv4_group(uint32_t number) {
  Gid mgid = broadcast;
  store(&mgid.bytes[12], Be32{0x1000 + number});
  return mgid;
}

Gid solicited_node(uint32_t number) {
  Gid mgid = broadcast;
  mgid.bytes[2] = 0x60;
  store(&mgid.bytes[8], Be64{uint64_t{0x1ff000000} + number});
  return mgid;
}

const McMemberRecord& member(const SaMessage& message) {
  return std::get<McMemberRecord>(message.record);
}

class GroupsTest : public testing::Test, public Groups::Listener {
 protected:
  struct Joined {
    McMemberRecord record;
    bool receives;
  };

  GroupsTest() { sa.add_group(broadcast, true); }

  // The kernel may need bits 1 and 8, whatever the test did.
  void TearDown() override {
    EXPECT_EQ(sa.count([](const SaMessage& message) {
      return message.method == MadMethod::remove && (member(message).join_state & 9) != 0;
    }),
              0);
  }

  void group_joined(const Gid& mgid, const McMemberRecord& record, bool receives,
                    Instant /*now*/) override {
    joined[mgid] = {record, receives};
    ++changes;
    if (meddle) meddle();
  }
  void group_left(const Gid& mgid, Instant /*now*/) override {
    EXPECT_EQ(joined.erase(mgid), 1);
    ++changes;
    if (meddle) meddle();
  }
  void group_absent(const Gid& /*mgid*/, Instant /*now*/) override {
    ++absences;
    if (meddle) meddle();
  }
  void join_failed(const Gid& /*mgid*/, std::string_view cause, uint32_t /*failures*/) override {
    failures.emplace_back(cause);
  }
  bool group_was_used(const Gid& mgid) override { return in_use.contains(mgid); }

  void run(Duration span, const std::function<void()>& tick = {}) {
    sa.run(span, [&] {
      if (tick) tick();
      groups.advance(sa.now);
    });
  }
  void start() {
    groups.start(sa.now);
    run(200ms);
    ASSERT_NE(groups.broadcast(), nullptr);
    changes = 0;
  }
  Readiness send(const Gid& mgid, Purpose purpose = Purpose::data) {
    return groups.want_to_send(mgid, purpose, sa.now);
  }
  size_t requests_for(const Gid& mgid) const {
    return sa.count([&](const SaMessage& message) { return member(message).mgid == mgid; });
  }
  bool hears(const Gid& mgid) const {
    return (sa.our_state(mgid) & 3) != 0 && joined.contains(mgid) && joined.at(mgid).receives &&
           joined.at(mgid).record.mlid == sa.groups.at(mgid).record.mlid;
  }
  void forget_memberships() {
    sa.groups.clear();
    sa.add_group(broadcast, true);
  }
  void meddle_at_random(Random& random);

  ModelSa sa;
  Groups groups{sa.client, default_pkey, *this, 1};
  const Gid group = ipv4_group(0);
  std::map<Gid, Joined> joined;
  std::set<Gid> in_use;
  std::vector<std::string> failures;
  size_t changes = 0;
  size_t absences = 0;
  std::function<void()> meddle;
  std::multiset<Gid> listening;
};

TEST_F(GroupsTest, JoinsBroadcastFirstAndCreatesOthersInItsImage) {
  groups.listen(group, sa.now);
  start();
  ASSERT_EQ(sa.sent.size(), 2);
  EXPECT_EQ(sa.sent[0].message.mask, 0x10083);
  EXPECT_EQ(sa.sent[1].message.mask, 0x173f7);
  const McMemberRecord& created = sa.groups.at(group).record;
  EXPECT_EQ(std::tuple(created.qkey, created.mtu.code, created.rate.code, created.sl),
            std::tuple(0xb1b, 4, 3, 1));
  EXPECT_TRUE(hears(broadcast) && hears(group));
}

TEST_F(GroupsTest, WaitsForAMissingBroadcastGroupAndSaysSoOnce) {
  sa.groups.clear();
  groups.listen(group, sa.now);
  groups.start(sa.now);
  run(4min);
  EXPECT_TRUE(sa.groups.empty());
  for (size_t i = 1; i < sa.sent.size(); ++i) {
    EXPECT_LE(sa.sent[i].at - sa.sent[i - 1].at, 2s);
    EXPECT_GE(sa.sent[i].at - sa.sent[i - 1].at, 500ms);
  }
  ASSERT_EQ(failures.size(), 1);
  EXPECT_NE(failures[0].find("the group does not exist (a broadcast group needs the `ipoib` flag"),
            std::string::npos);
  EXPECT_EQ(groups.list().at(0).state, GroupState::waiting);
  EXPECT_EQ(groups.list().at(1).state, GroupState::failed);
  run(2min);
  EXPECT_EQ(failures.size(), 2);
  sa.add_group(broadcast, true);
  run(2s);
  EXPECT_TRUE(hears(group));
}

TEST_F(GroupsTest, AFailingGroupBacksOffAndHarmsNoOther) {
  sa.refuse = [this](const SaMessage& request) {
    return member(request).mgid == group ? std::optional{MadStatus::no_resources} : std::nullopt;
  };
  groups.listen(group, sa.now);
  groups.listen(ipv4_group(1), sa.now);
  start();
  EXPECT_TRUE(hears(ipv4_group(1)));
  run(2min);
  EXPECT_LE(requests_for(group), 15);
  EXPECT_EQ(failures.size(), 1);
  sa.refuse = {};
  run(17s);
  EXPECT_TRUE(hears(group));
}

TEST_F(GroupsTest, RefreshKeepsOldRecordsUntilNewOnesCome) {
  groups.listen(group, sa.now);
  start();
  forget_memberships();
  sa.groups.at(broadcast).record.qkey = 0x1234;
  sa.loss_percent = 100;
  groups.refresh(sa.now);
  run(20s);
  sa.loss_percent = 0;
  sa.refuse = [](const SaMessage&) { return MadStatus::request_invalid; };
  run(20s);
  EXPECT_EQ(changes, 0);
  sa.refuse = {};
  run(2s);
  EXPECT_TRUE(hears(broadcast) && hears(group));
  EXPECT_EQ(joined.at(group).record.qkey, 0x1234);
}

TEST_F(GroupsTest, ListeningIsCountedAndLeavingKeepsTheKernelsBit) {
  start();
  groups.listen(group, sa.now);
  groups.listen(group, sa.now);
  run(10ms);
  groups.unlisten(group, sa.now);
  EXPECT_TRUE(hears(group));
  groups.unlisten(group, sa.now);
  run(10ms);
  EXPECT_FALSE(joined.contains(group));
  EXPECT_EQ(sa.our_state(group), join_state::full);
  groups.stop(sa.now);
  EXPECT_TRUE(groups.is_leaving());
  run(10ms);
  EXPECT_FALSE(groups.is_leaving());
  EXPECT_TRUE(joined.empty());
  EXPECT_EQ(sa.our_state(broadcast), join_state::full);
}

TEST_F(GroupsTest, ARouterNeverCreatesAndFollowsTrap66) {
  start();
  groups.listen(group, sa.now, Membership::non_member);
  run(100ms);
  EXPECT_FALSE(sa.groups.contains(group));
  sa.add_group(group);
  groups.on_trap(Trap::group_created, group, sa.now);
  run(10ms);
  EXPECT_TRUE(hears(group));
  EXPECT_EQ(sa.our_state(group), join_state::non_member);
}

TEST_F(GroupsTest, ASenderLeavesOnlyWhenIdle) {
  start();
  sa.add_group(group);
  EXPECT_EQ(send(group), Readiness::pending);
  in_use.insert(group);
  run(3min);
  EXPECT_EQ(changes, 1);
  EXPECT_FALSE(joined.at(group).receives);
  EXPECT_EQ(sa.our_state(group), join_state::send_only_non_member);
  in_use.clear();
  run(61s);
  EXPECT_EQ(sa.our_state(group), 0);
  EXPECT_EQ(groups.size(), 1);
}

TEST_F(GroupsTest, ASenderThatStartsListeningReceives) {
  start();
  sa.add_group(group);
  send(group);
  run(10ms);
  groups.listen(group, sa.now);
  run(2min);
  EXPECT_TRUE(hears(group));
  EXPECT_EQ(send(group), Readiness::ready);
  groups.unlisten(group, sa.now);
  run(10ms);
  EXPECT_EQ(sa.our_state(group), join_state::full);
}

TEST_F(GroupsTest, DataCreatesABoundedNumberOfGroups) {
  start();
  for (uint32_t number = 0; number < 100; ++number) send(ipv4_group(number));
  run(100ms);
  EXPECT_EQ(sa.groups.size(), 1 + Groups::creation_limit);
  EXPECT_EQ(sa.our_state(group), join_state::send_only_full);
  EXPECT_EQ(absences, 100 - Groups::creation_limit);
}

TEST_F(GroupsTest, WithoutState8ASenderWaitsForAListener) {
  sa.knows_send_only_full = false;
  start();
  run(60s, [this] { send(group); });
  EXPECT_LE(requests_for(group), 70);
  EXPECT_EQ(failures.size(), 1);
  sa.add_group(group);
  run(1100ms, [this] { send(group); });
  EXPECT_EQ(send(group), Readiness::ready);
}

TEST_F(GroupsTest, AnAbsentSolicitedNodeIsAskedForOnceASecond) {
  start();
  const Gid target = solicited_node(1);
  EXPECT_EQ(send(target, Purpose::solicitation), Readiness::pending);
  run(10ms);
  EXPECT_EQ(send(target, Purpose::solicitation), Readiness::absent);
  run(9900ms, [&] { send(target, Purpose::solicitation); });
  EXPECT_EQ(requests_for(target), 10);
  EXPECT_EQ(sa.groups.size(), 1);
  EXPECT_TRUE(failures.empty());
}

TEST_F(GroupsTest, ASolicitationFindsARestartedPeersNewMlid) {
  start();
  const Gid target = solicited_node(1);
  for (int boot = 0; boot < 2; ++boot) {
    const Lid mlid = sa.add_group(target).record.mlid;
    send(target, Purpose::solicitation);
    run(2s);
    EXPECT_EQ(joined.at(target).record.mlid, mlid);
  }
}

TEST_F(GroupsTest, AScanIsBoundedAndStarvesNothing) {
  start();
  uint32_t next = 0;
  size_t largest = 0;
  const auto scan = [&] {
    for (int i = 0; i < 50; ++i) send(solicited_node(next++), Purpose::solicitation);
    largest = std::max(largest, groups.size());
  };
  run(10s, scan);
  EXPECT_LE(sa.sent.size(), 11 * Groups::joins_per_second + 10);
  EXPECT_EQ(sa.groups.size(), 1);
  EXPECT_EQ(send(group), Readiness::pending);
  run(20ms, scan);
  EXPECT_TRUE(joined.contains(group));
  sa.loss_percent = 100;
  run(20s, scan);
  EXPECT_LT(largest, 1'000);
}

TEST_F(GroupsTest, ManyGroupsCostTheSaAFixedRate) {
  for (uint32_t number = 0; number < 1'000; ++number) {
    groups.listen(ipv4_group(number), sa.now);
    groups.listen(solicited_node(number), sa.now);
  }
  start();
  sa.sent.clear();
  run(60s);
  EXPECT_LE(sa.sent.size(), 3 * 60);
  EXPECT_EQ(changes, 0);
}

TEST_F(GroupsTest, TheKernelsLeaveIsRepairedAmongManyGroups) {
  for (uint32_t number = 0; number < 1'000; ++number) groups.listen(ipv4_group(number), sa.now);
  start();
  sa.remove_bits(broadcast, join_state::full);
  sa.remove_bits(ipv4_group(900), join_state::full);
  EXPECT_TRUE(hears(broadcast));
  EXPECT_FALSE(hears(ipv4_group(900)));
  run(4s);
  EXPECT_EQ(sa.our_state(broadcast), 3);
  EXPECT_TRUE(hears(ipv4_group(900)));
}

TEST_F(GroupsTest, AQuickBounceWithNoTrapIsRepairedForVitalGroups) {
  for (uint32_t number = 0; number < 1'000; ++number) groups.listen(ipv4_group(number), sa.now);
  for (uint32_t number = 0; number < 16; ++number) groups.listen(solicited_node(number), sa.now);
  start();
  run(5s);
  for (uint32_t number = 0; number < 16; ++number) {
    sa.add_group(solicited_node(number)).our_state = join_state::full;
  }
  run(10s);
  for (uint32_t number = 0; number < 16; ++number) EXPECT_TRUE(hears(solicited_node(number)));
}

TEST_F(GroupsTest, Trap67BringsAGroupBackAtOnce) {
  groups.listen(group, sa.now);
  start();
  sa.remove_bits(group, join_state::full);
  groups.on_trap(Trap::group_deleted, group, sa.now);
  run(10ms);
  EXPECT_TRUE(hears(group));
}

TEST_F(GroupsTest, AnSaThatAlwaysDeniesOurMembershipIsNotFlooded) {
  sa.refuse = [](const SaMessage& request) {
    return request.method == MadMethod::get ? std::optional{MadStatus::no_records} : std::nullopt;
  };
  for (uint32_t number = 0; number < 100; ++number) groups.listen(ipv4_group(number), sa.now);
  start();
  run(20s);
  sa.sent.clear();
  run(60s);
  EXPECT_LE(sa.sent.size(), 2 * 60);
}

// As mlx4 does with SR-IOV.
TEST_F(GroupsTest, ADriverThatDropsMemberGetsSlowsNothingElse) {
  const auto is_get = [](const SaMessage& request) { return request.method == MadMethod::get; };
  sa.ignore = is_get;
  start();
  for (uint32_t number = 0; number < 20; ++number) {
    run(4321ms);
    groups.listen(ipv4_group(number), sa.now);
    run(10ms);
    ASSERT_TRUE(hears(ipv4_group(number))) << number;
  }
  EXPECT_EQ(std::ranges::count(sa.states, SaState::silent), 0);

  run(10min);
  sa.sent.clear();
  forget_memberships();
  run(4s);
  EXPECT_TRUE(hears(broadcast));
  run(5min);
  EXPECT_LE(sa.count(is_get), 20);

  sa.loss_percent = 100;
  run(10s);
  EXPECT_EQ(sa.client.state(), SaState::silent);
}

TEST_F(GroupsTest, ARefusedBroadcastJoinIsReportedThoughItsLookupIsDropped) {
  sa.ignore = [](const SaMessage& request) { return request.method == MadMethod::get; };
  sa.refuse = [](const SaMessage&) { return MadStatus::request_invalid; };
  groups.start(sa.now);
  run(5s);
  EXPECT_EQ(failures.size(), 1);
}

TEST_F(GroupsTest, OmniPathsLargerMtusAreUsedAs4096) {
  for (const uint8_t code : {6, 7}) {
    sa.groups.at(broadcast).record.mtu.code = code;
    start();
    ASSERT_NE(groups.broadcast(), nullptr);
    EXPECT_EQ(mtu_bytes(groups.broadcast()->mtu.code), 4096);
    groups.stop(sa.now);
    run(1s);
  }
}

void GroupsTest::meddle_at_random(Random& random) {
  const Gid mgid = ipv4_group(uint32_t(random.next() % 6));
  switch (random.next() % 24) {
    case 0: groups.stop(sa.now); break;
    case 1:
    case 2:
    case 3: groups.start(sa.now); break;
    case 4: groups.refresh(sa.now); break;
    case 5: groups.listen(*listening.insert(mgid), sa.now); break;
    case 6:
    case 7:
      if (listening.extract(mgid)) groups.unlisten(mgid, sa.now);
      break;
    case 8: send(mgid, Purpose::data); break;
    case 9: send(mgid, Purpose::solicitation); break;
    case 10: groups.on_trap(Trap::group_created, mgid, sa.now); break;
    case 11: groups.on_trap(Trap::group_deleted, mgid, sa.now); break;
    case 12: sa.groups.erase(mgid); break;
    case 13: sa.add_group(mgid); break;
    default: break;
  }
}

TEST_F(GroupsTest, ConvergesAfterRandomCallsFromInsideAndOutside) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    meddle = [&] { meddle_at_random(random); };
    sa.loss_percent = 20;
    run(10s, meddle);
    meddle = {};
    sa.loss_percent = 0;
    groups.start(sa.now);
    run(65s);
    const std::set<Gid> wanted(listening.begin(), listening.end());
    ASSERT_EQ(groups.size(), 1 + wanted.size());
    ASSERT_EQ(joined.size(), groups.size());
    for (const Gid& mgid : wanted) ASSERT_TRUE(hears(mgid));
    for (const auto& [mgid, held] : sa.groups) {
      ASSERT_TRUE(joined.contains(mgid) || (held.our_state & 6) == 0) << to_string(mgid);
    }
  }
}

}  // namespace
}  // namespace ipoib::fabric::test
