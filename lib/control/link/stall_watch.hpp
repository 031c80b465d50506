#pragma once

#include "base/time.hpp"
#include "device/infiniband/queue_pair.hpp"

namespace ipoib {

// Notices a QP whose sends have stopped completing, which no event or error reports.
class StallWatch {
 public:
  static constexpr Duration patience = 600ms;

  bool is_stuck(const QueuePair& pair, uint64_t worker_turns, Instant now) {
    const uint64_t completed = pair.completed();
    if (completed == pair.posted() || completed != completed_ || !waiting_) {
      waiting_ = completed != pair.posted();
      completed_ = completed;
      turns_ = worker_turns;
      since_ = now;
    }
    return now - since_ >= patience && worker_turns - turns_ >= least_turns;
  }

 private:
  // A worker that is not running cannot reap its completions, which is no fault of the QP's.
  static constexpr uint64_t least_turns = 10;

  bool waiting_ = false;
  uint64_t completed_ = 0;
  uint64_t turns_ = 0;
  Instant since_;
};

}  // namespace ipoib
