#include "control/link/qp_reaper.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "device/infiniband/qp_states.hpp"

namespace ipoib {

QpReaper::~QpReaper() {
  remove_closed();
  Pairs rest;
  for (Removed& removed : removed_) rest.push_back(std::move(removed.pair));
  if (!rest.empty()) destroy(rest);
}

void QpReaper::remove_closed() {
  if (closed_.empty()) return;
  setup_.workers.run_on(setup_.worker, [this](Worker&) {
    for (const auto& pair : closed_) setup_.queue.remove(*pair);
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
  Pairs flushed;
  uint32_t depth = 0;
  for (auto at = removed_.begin(); at != removed_.end() && batch > 0; --batch) {
    if (!flush(*at->pair, at->deadline, now)) {
      ++at;
      continue;
    }
    depth = std::max(depth, receive_depth_of(*at->pair));
    flushed.push_back(std::move(at->pair));
    at = removed_.erase(at);
  }
  if (flushed.empty()) return;
  drain_receives(depth);
  destroy(flushed);
}

bool QpReaper::reset(QueuePair& pair, FlushDeadline& deadline, Instant now) {
  if (!flush(pair, deadline, now)) return false;
  drain_receives(receive_depth_of(pair));
  move_qp(setup_.hca, pair.verbs(), IBV_QPS_RESET);
  setup_.workers.run_on(setup_.worker, [&](Worker&) { setup_.queue.reclaim(pair); });
  setup_.events.forget(pair.qpn());
  deadline.reset();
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

// A task runs after a whole turn. Under a flood the CQ is never empty, but each transport gets a
// full burst at least every other turn, so these turns pass all that was in it.
void QpReaper::drain_receives(uint32_t depth) {
  bool is_drained = false;
  for (uint32_t turns = 2 * (depth / burst_capacity + 1); turns > 0 && !is_drained; --turns) {
    setup_.workers.run_on(setup_.worker, [&](Worker&) { is_drained = setup_.queue.is_drained(); });
  }
}

void QpReaper::destroy(const Pairs& pairs) {
  for (const auto& pair : pairs) {
    pair->destroy_verbs();
    setup_.handles.unwatch(*pair);
    setup_.events.forget(pair->qpn());
  }
  // Only now, since the HCA may read the send buffers until the QP is destroyed.
  setup_.workers.run_on(setup_.worker, [&](Worker&) {
    for (const auto& pair : pairs) setup_.queue.reclaim(*pair);
  });
}

}  // namespace ipoib
