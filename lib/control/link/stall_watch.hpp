#pragma once

#include "base/time.hpp"
#include "device/infiniband/queue_pair.hpp"

namespace ipoib {

// Notices a QP whose sends have stopped completing, which no event or error reports.
class StallWatch {
 public:
  static constexpr Duration datagram_patience = 600ms;
  // An RC QP also waits for its peer, and reports by itself when its retries run out. The longest
  // of those waits is for a Linux peer with no receive posted: six RNR NAKs of 655 ms each.
  static constexpr Duration connected_patience = 5s;

  explicit StallWatch(Duration patience) : patience_(patience) {}

  void restart() { waiting_ = false; }

  bool is_stuck(const QueuePair& pair, uint64_t worker_turns, Instant now) {
    const uint64_t completed = pair.completed();
    if (completed == pair.posted() || completed != completed_ || !waiting_) {
      waiting_ = completed != pair.posted();
      completed_ = completed;
      turns_ = worker_turns;
      since_ = now;
    }
    return now - since_ >= patience_ && worker_turns - turns_ >= least_turns;
  }

 private:
  // A worker that is not running cannot reap its completions, which is no fault of the QP's.
  static constexpr uint64_t least_turns = 10;

  Duration patience_;
  bool waiting_ = false;
  uint64_t completed_ = 0;
  uint64_t turns_ = 0;
  Instant since_;
};

}  // namespace ipoib
