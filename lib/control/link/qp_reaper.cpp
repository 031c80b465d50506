#include "control/link/qp_reaper.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "device/infiniband/qp_states.hpp"

namespace ipoib {
namespace {

// A task runs after a whole turn. Under a flood the CQ is never empty, but each transport gets a
// full burst at least every other turn, so these turns pass all that was in it.
std::shared_ptr<QpReaper::Drain> drain_for(uint32_t depth) {
  return std::make_shared<QpReaper::Drain>(QpReaper::Drain{2 * (depth / burst_capacity + 1)});
}

}  // namespace

QpReaper::~QpReaper() {
  remove_closed();
  for (Removed& removed : removed_) flushed_.push_back(std::move(removed.pair));
  const auto await_tasks = [this] {
    if (is_late()) setup_.workers.run_on(setup_.worker, [](Worker&) {});
  };
  await_tasks();
  if (!flushed_.empty()) destroy(std::move(flushed_));
  await_tasks();
}

void QpReaper::remove_closed() {
  if (closed_.empty()) return;
  std::vector<QueuePair*> pairs;
  pairs.reserve(closed_.size());
  for (const auto& pair : closed_) pairs.push_back(pair.get());
  post([&queue = setup_.queue, pairs = std::move(pairs)](Worker&) {
    for (QueuePair* pair : pairs) queue.remove(*pair);
  });
  for (auto& pair : closed_) {
    // Sends in flight hold some of the budget that all QPs share, so those QPs go first.
    const auto place = pair->pending() != 0 ? removed_.begin() : removed_.end();
    removed_.insert(place, Removed{std::move(pair)});
  }
  closed_.clear();
}

void QpReaper::advance(Instant now, size_t batch) {
  remove_closed();
  if (is_late()) return;
  if (flushed_.empty()) flush_some(now, batch);
  if (!flushed_.empty() && drain_receives(drain_)) destroy(std::exchange(flushed_, {}));
}

void QpReaper::flush_some(Instant now, size_t batch) {
  uint32_t depth = 0;
  for (auto at = removed_.begin(); at != removed_.end() && batch > 0; --batch) {
    if (!flush(*at->pair, at->deadline, now)) {
      ++at;
      continue;
    }
    depth = std::max(depth, receive_depth_of(*at->pair));
    flushed_.push_back(std::move(at->pair));
    at = removed_.erase(at);
  }
  if (!flushed_.empty()) drain_ = drain_for(depth);
}

bool QpReaper::reset(QueuePair& pair, Reset& progress, Instant now) {
  if (is_late() || !flush(pair, progress.deadline, now)) return false;
  if (!progress.drain) progress.drain = drain_for(receive_depth_of(pair));
  if (!drain_receives(progress.drain)) return false;
  move_qp(setup_.hca, pair.verbs(), IBV_QPS_RESET);
  post([&queue = setup_.queue, &pair](Worker&) { queue.reclaim(pair); });
  setup_.events.forget(pair.qpn());
  return true;
}

// Returns whether the QP will complete no more receives. A broken queue cannot be drained, so its
// QPs wait until it is replaced.
bool QpReaper::flush(QueuePair& pair, FlushDeadline& deadline, Instant now) {
  if (setup_.queue.is_broken()) return false;
  if (!deadline) {
    try {
      if (setup_.hca.query_qp_state(pair.verbs()) == IBV_QPS_RESET) return true;
      move_qp(setup_.hca, pair.verbs(), IBV_QPS_ERR);
    } catch (const Error&) {
      setup_.queue.mark_broken();
      return false;
    }
    deadline = now + patience;
  }
  return setup_.events.has_reached_last_wqe(pair.qpn()) || now >= *deadline;
}

uint32_t QpReaper::receive_depth_of(const QueuePair& pair) const {
  return pair.is_datagram() ? setup_.depths.datagram_receives : setup_.depths.connected_receives;
}

// Only while the worker is not late. Returns false if it becomes so.
bool QpReaper::drain_receives(const std::shared_ptr<Drain>& drain) {
  const auto look = [&queue = setup_.queue, drain](Worker&) {
    drain->is_done = queue.is_drained();
  };
  while (drain->turns_left > 0 && !drain->is_done) {
    --drain->turns_left;
    if (!post(look)) return false;
  }
  return true;
}

void QpReaper::destroy(Pairs pairs) {
  for (const auto& pair : pairs) {
    pair->destroy_verbs();
    setup_.handles.unwatch(*pair);
    setup_.events.forget(pair->qpn());
  }
  // Only now, since the HCA may read the send buffers until the QP is destroyed.
  post([&queue = setup_.queue, owned = std::make_shared<Pairs>(std::move(pairs))](Worker&) {
    for (const auto& pair : *owned) queue.reclaim(*pair);
  });
}

}  // namespace ipoib
