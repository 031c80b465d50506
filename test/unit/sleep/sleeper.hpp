#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "unit/port/packets.hpp"

namespace ipoib {

// Treats one queue as an idle worker does.
class Sleeper {
 public:
  // So long that it does not shorten a sleep.
  static constexpr Duration long_idle = 1s;

  explicit Sleeper(Queue& queue) : queue_(queue) {}

  // Returns how many packets it took.
  size_t poll() {
    std::vector<rte_mbuf*> packets = receive_from(queue_);
    rte_pktmbuf_free_bulk(packets.data(), packets.size());
    return packets.size();
  }

  // Takes the packets and the event that earlier traffic has left.
  void settle() {
    arm();
    while (poll() != 0) {
    }
    sleep_.wait();
    queue_.after_sleep(sleep_);
  }

  // One sleep that runs out, and one that the packet of `send` ends.
  void expect_woken_only_by(const std::function<void()>& send) {
    arm_and_expect_quiet();
    queue_.after_sleep(sleep_);

    arm_and_expect_quiet();
    send();
    // On a busy machine the kernel may take longer than one sleep to deliver it.
    bool was_woken = false;
    for (int sleeps = 0; sleeps < 250 && !was_woken; ++sleeps) was_woken = sleep_.wait();
    EXPECT_TRUE(was_woken);
    queue_.after_sleep(sleep_);
    EXPECT_EQ(poll(), 1U);
  }

  // Enough for the two bits of a CQ's arm sequence to wrap.
  void expect_woken_each_time_by(const std::function<void()>& send) {
    for (int event = 0; event < 6; ++event) {
      SCOPED_TRACE(event);
      expect_woken_only_by(send);
    }
  }

  Sleep& arm() {
    sleep_.begin(long_idle);
    queue_.before_sleep(sleep_);
    return sleep_;
  }

 private:
  void arm_and_expect_quiet() {
    EXPECT_EQ(arm().limit(), Sleep::longest);
    EXPECT_EQ(poll(), 0U);
    EXPECT_FALSE(sleep_.wait());
  }

  Queue& queue_;
  Sleep sleep_;
};

}  // namespace ipoib
