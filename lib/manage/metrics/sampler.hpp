#pragma once

#include <atomic>

#include "base/event_loop.hpp"
#include "manage/metrics/metrics.hpp"

namespace ipoib::monitoring {

// Hands snapshots from the control core to one other thread. Only that thread ever waits, and
// however often it asks, the control core spends a bounded share of its time on it.
class Sampler : Pinned {
 public:
  static constexpr Duration shortest_life = 100ms;
  static constexpr int life_per_cost = 100;
  static constexpr Duration patience = 2s;

  // For the control core, every tick.
  void serve(Engine& engine);
  // Ends the reader's wait, and every later one.
  void close();

  // For the reader. Valid until it asks again. Null if the control core does not answer.
  const Snapshot* fetch();
  // How many have been taken. Valid along with a snapshot.
  uint64_t serial() const { return serial_; }

 private:
  bool await_answer(Instant deadline);

  // While this is set, the snapshot is the control core's, and otherwise the reader's.
  std::atomic<bool> wanted_{false};
  Snapshot snapshot_;
  Instant stale_at_;
  uint64_t serial_ = 0;
  std::atomic<bool> closed_{false};
  Doorbell answered_;
};

}  // namespace ipoib::monitoring
