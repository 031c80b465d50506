#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "control/link/address_handles.hpp"
#include "control/link/hca_events.hpp"
#include "datapath/workers.hpp"

namespace ipoib {

// Resets and destroys one worker's QPs, while that worker goes on serving the others.
//
// For both, a verbs provider removes the QP's entries from its CQs and frees their SRQ entries.
// libmlx5 does the first under the lock that ibv_poll_cq takes, but the SRQ of a thread domain has
// no lock, and we would never learn which buffers to post again. Direct CQs it leaves alone, so a
// stale CQE could be taken for one of the QPN's next user. Hence the order that the InfiniBand
// specification gives: move the QP to ERR, await LAST_WQE_REACHED, and let the worker drain the CQ.
// While the worker is late, all that is put off.
class QpReaper : Pinned {
 public:
  // LAST_WQE_REACHED takes microseconds. This is for an HCA that never raises it.
  static constexpr Duration patience = 100ms;

  struct Setup {
    hca::Hca& hca;
    HcaEvents& events;
    AddressHandles& handles;
    Workers& workers;
    size_t worker;
    IpoibQueue& queue;
    IpoibDepths depths;
  };
  // Set once the QP has been moved to ERR.
  using FlushDeadline = std::optional<Instant>;
  // Emptying the CQ of what a flush left there. The worker's tasks share it.
  struct Drain {
    uint32_t turns_left = 0;
    bool is_done = false;
  };
  // How far a reset has come.
  struct Reset {
    FlushDeadline deadline;
    std::shared_ptr<Drain> drain;
  };

  explicit QpReaper(const Setup& setup) : setup_(setup) {}
  // Destroys what is left. The worker must have stopped polling the queue.
  ~QpReaper();

  // Makes no verbs call, and does not wait for the worker.
  void close(std::unique_ptr<QueuePair> pair) { closed_.push_back(std::move(pair)); }
  // Has the worker take the closed QPs out of its table, after which they neither send nor deliver.
  void remove_closed();
  // Also flushes and destroys up to `batch` of them.
  void advance(Instant now, size_t batch);
  size_t backlog() const { return closed_.size() + removed_.size() + flushed_.size(); }

  // For a QP that has stopped sending. Call it until it returns true. Throws Error.
  bool reset(QueuePair& pair, Reset& progress, Instant now);

 private:
  using Pairs = std::vector<std::unique_ptr<QueuePair>>;

  struct Removed {
    std::unique_ptr<QueuePair> pair;
    FlushDeadline deadline;
  };

  bool is_late() const { return setup_.workers.is_late(setup_.worker); }
  bool post(Worker::Task task) const {
    return setup_.workers.post(setup_.worker, nullptr, std::move(task));
  }
  bool flush(QueuePair& pair, FlushDeadline& deadline, Instant now);
  uint32_t receive_depth_of(const QueuePair& pair) const;
  void flush_some(Instant now, size_t batch);
  bool drain_receives(const std::shared_ptr<Drain>& drain);
  void destroy(Pairs pairs);

  Setup setup_;
  Pairs closed_;
  std::deque<Removed> removed_;
  Pairs flushed_;
  std::shared_ptr<Drain> drain_;  // for flushed_
};

}  // namespace ipoib
