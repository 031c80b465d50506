// A worker's bell, and what else ends or bounds its sleep.
#include <sys/prctl.h>

#include "control/link/injector.hpp"
#include "ethernet/rx_interrupt.hpp"
#include "sleeper.hpp"
#include "support/pool_test.hpp"

namespace ipoib {
namespace {

class SilentQueue : public MbufQueue {
 public:
  unsigned receive(rte_mbuf** /*packets*/) noexcept override { return 0; }
  unsigned send(InterfaceId /*interface*/, Burst packets,
                const NextHop* /*hops*/) noexcept override {
    free_packets(packets);
    sent += packets.size();
    return packets.size();
  }

  size_t sent = 0;
};

// Acts in a worker's last poll before it sleeps, when that has already looked at its rings.
class LastPoll final : public SilentQueue {
 public:
  void before_sleep(Sleep& sleep) noexcept override { sleep_ = &sleep; }
  unsigned receive(rte_mbuf** /*packets*/) noexcept override {
    if (sleep_ != nullptr && act) act(*sleep_);
    return 0;
  }
  void after_sleep(const Sleep& /*sleep*/) noexcept override { sleep_ = nullptr; }

  std::function<void(Sleep&)> act;

 private:
  Sleep* sleep_ = nullptr;
};

// Worker 1 owns the only queue.
class SleepingWorker : public PoolTest {
 protected:
  SleepingWorker() {
    workers.run_on_all([&](Worker& each) { each.egress().set_outlet(link_exit(0), {&queue, 1}); });
    workers.poll(1, queue);
  }

  void expect_woken_by(const std::function<void()>& action) {
    bool was_woken = false;
    queue.act = [&](Sleep& sleep) {
      EXPECT_EQ(sleep.limit(), Sleep::longest);
      EXPECT_FALSE(sleep.wait());
      action();
      was_woken = sleep.wait();
    };
    worker.sleep(Sleeper::long_idle);
    EXPECT_TRUE(was_woken);
    EXPECT_TRUE(worker.turn());
    expect_quiet();
  }

  void expect_quiet() {
    bool was_woken = true;
    queue.act = [&](Sleep& sleep) { was_woken = sleep.wait(); };
    EXPECT_FALSE(worker.sleep(Sleeper::long_idle).worked);
    EXPECT_FALSE(was_woken);
    queue.act = {};
  }

  rte_mbuf* packet() { return packet_of(pattern(64), kind_ipv4, pool()); }
  void hand_off() {
    workers[0].egress().push(link_exit(0), packet(), hop);
    workers[0].egress().flush();
  }

  const NextHop hop = NextHop::ethernet({{2}}, 1500);
  LastPoll queue;
  Tables tables{2, 1};
  Workers workers{{.inline_workers = 2}, tables};
  Worker& worker = workers[1];
};

TEST_F(SleepingWorker, IsWokenByAHandOff) {
  expect_woken_by([&] { hand_off(); });
  EXPECT_EQ(queue.sent, 1U);
}

TEST_F(SleepingWorker, IsWokenByAnInjection) {
  const Pools pools({0, 0}, {});
  Injector injector(workers, pools, tables, drops);
  expect_woken_by([&] { injector.inject(1, {.packet = packet(), .hop = hop}); });
  EXPECT_EQ(queue.sent, 1U);
}

TEST_F(SleepingWorker, IsWokenByATask) {
  bool has_run = false;
  const Worker::Task task = [&](Worker&) { has_run = true; };
  expect_woken_by([&] { worker.assign(task); });
  EXPECT_TRUE(has_run);
}

TEST_F(SleepingWorker, FindsWhatCameJustBeforeWithoutItsBell) {
  hand_off();
  EXPECT_TRUE(worker.sleep(Sleeper::long_idle).worked);
  EXPECT_EQ(queue.sent, 1U);
  expect_quiet();
}

TEST_F(SleepingWorker, SaysWhetherTheControlCoreHasWork) {
  const Doorbell control;
  EXPECT_FALSE(worker.sleep(Sleeper::long_idle, control.fd()).by_other);
  control.ring();
  EXPECT_TRUE(worker.sleep(Sleeper::long_idle, control.fd()).by_other);
}

// What is behind that burst has had its interrupt already.
TEST_F(SleepingWorker, StaysAwakeIfItsQueueDroppedAllThatItTook) {
  queue.act = [&](Sleep&) { worker.drops().count(Drop::unknown_vlan, burst_capacity); };
  EXPECT_TRUE(worker.sleep(Sleeper::long_idle).worked);
}

TEST_F(SleepingWorker, HasPunctualTimersOnTheControlCoreToo) {
  EXPECT_LE(prctl(PR_GET_TIMERSLACK), 1000);
}

TEST(SleepWithoutADescriptor, IsASmallShareOfThePause) {
  SilentQueue queue;
  EXPECT_EQ(Sleeper(queue).arm().limit(), Sleep::longest_between_polls);
  Sleep sleep;
  sleep.begin(320us);
  queue.before_sleep(sleep);
  EXPECT_EQ(sleep.limit(), 10us);
}

TEST(SleepWithoutADescriptor, IsShorterThanAnEthdevsRingLasts) {
  RxInterrupt::Port port{.ring_lasts = Duration(300us)};
  RxInterrupt interrupt(port, 0);
  interrupt.attach();
  Sleep sleep;
  sleep.begin(Sleeper::long_idle);
  interrupt.before_sleep(sleep);
  EXPECT_EQ(sleep.limit(), 150us);
}

TEST(SleepWithoutADescriptor, IsWhatTooManyDescriptorsGet) {
  Sleep sleep;
  sleep.begin(Sleeper::long_idle);
  size_t last = 0;
  for (int i = 0; i < 2000; ++i) last = sleep.wake_on(-1);
  EXPECT_EQ(sleep.limit(), Sleep::longest_between_polls);
  EXPECT_EQ(sleep.what_happened(last), 0);
}

}  // namespace
}  // namespace ipoib
