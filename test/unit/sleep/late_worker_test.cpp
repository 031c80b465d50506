// What waits for a worker that does not turn, and when that counts as stuck.
#include "datapath/workers.hpp"
#include "support/pool_test.hpp"

namespace ipoib {
namespace {

class LateWorker : public PoolTest {
 protected:
  void add(const void* key, int number) {
    tasks.add(key, [this, number](Worker&) { ran.push_back(number); });
  }
  void catch_up() {
    while (!tasks.advance()) workers[0].turn();
  }

  Tables tables{1, 1};
  Workers workers{{}, tables};
  WorkerTasks tasks{workers[0]};
  std::vector<int> ran;
};

TEST_F(LateWorker, GetsOnlyTheNewestTaskOfEachKey) {
  add(nullptr, 1);
  add(this, 2);
  add(nullptr, 3);
  add(nullptr, 4);
  add(this, 5);
  catch_up();
  EXPECT_EQ(ran, (std::vector{1, 3, 4, 5}));
}

TEST_F(LateWorker, GetsALimitedNumberOfInjectionsBetweenTheirTasks) {
  // It has no interfaces, so it drops what it is given.
  const auto note_handled = [this](Worker& worker) {
    ran.push_back(int(worker.drops()[Drop::link_down]));
  };
  Injection injection{.hop = NextHop::ethernet({{2}}, 1500)};
  tasks.add(nullptr, note_handled);
  do {
    injection.packet = packet_of(pattern(64), kind_ipv4, pool());
  } while (tasks.inject(injection));
  rte_pktmbuf_free(injection.packet);
  tasks.add(nullptr, note_handled);
  catch_up();
  EXPECT_EQ(ran, (std::vector{0, int{WorkerTasks::most_injections}}));
}

TEST(WorkerWatch, CallsAWorkerStuckForAsLongAsARealTimeTaskHasItsCpu) {
  WorkerWatch watch;
  Instant now{1h};
  uint64_t turns = 0;
  const auto changes_in = [&](Duration time, bool is_turning) {
    int changes = 0;
    for (const Instant end = now + time; now < end; now += 10ms) {
      changes += int(watch.look(turns += unsigned(is_turning), now));
    }
    return changes;
  };
  EXPECT_EQ(changes_in(700ms, false) + changes_in(50ms, true), 0);
  int changes = 0;
  for (int i = 0; i < 5; ++i) changes += changes_in(950ms, false) + changes_in(50ms, true);
  EXPECT_EQ(changes, 1);
  EXPECT_TRUE(watch.is_stuck());
  EXPECT_EQ(changes_in(1s, true), 1);

  now += 1min;  // the whole process was stopped
  EXPECT_EQ(changes_in(50ms, false), 0);
}

TEST(RcuBehindAStuckWorker, IsCongestedUntilItReports) {
  Rcu rcu(1);
  for (int i = 0; i < 100000; ++i) rcu.mark();
  EXPECT_FALSE(rcu.is_congested());
  rcu.retire([] {}, Rcu::most_retired_bytes);
  rcu.collect();
  EXPECT_TRUE(rcu.is_congested());
  rcu.report(0, rcu.current());
  rcu.collect();
  EXPECT_FALSE(rcu.is_congested());
}

}  // namespace
}  // namespace ipoib
