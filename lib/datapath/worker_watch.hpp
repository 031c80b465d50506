#pragma once

#include <cstdint>
#include <utility>

#include "base/time.hpp"

namespace ipoib {

// Tells from its count of turns whether a worker is stuck.
class WorkerWatch {
 public:
  // Under a SCHED_FIFO task, Linux gives a worker 50 ms of each second. These two are such that it
  // counts as stuck throughout.
  static constexpr Duration patience = 750ms;
  static constexpr Duration recovery = 1s;

  // Returns whether is_stuck() has changed.
  bool look(uint64_t turns, Instant now) {
    if (std::exchange(turns_, turns) != turns) {
      turned_at_ = now;
      looks_ = 0;
    }
    is_stalled_ = ++looks_ > least_looks && now - turned_at_ >= patience;
    if (is_stalled_) stuck_until_ = now + recovery;
    const bool was_stuck = std::exchange(is_stuck_, now < stuck_until_);
    return was_stuck != is_stuck_;
  }
  // It has made no turn for `patience`.
  bool is_stalled() const { return is_stalled_; }
  // It is stalled, or was less than `recovery` ago.
  bool is_stuck() const { return is_stuck_; }

 private:
  // A pause of the whole process is not the worker's.
  static constexpr uint64_t least_looks = 20;

  uint64_t turns_ = UINT64_MAX;
  uint64_t looks_ = 0;  // since its last turn
  Instant turned_at_;
  Instant stuck_until_;
  bool is_stalled_ = false;
  bool is_stuck_ = false;
};

}  // namespace ipoib
