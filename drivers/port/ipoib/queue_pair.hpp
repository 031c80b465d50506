#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "hca/hca.hpp"
#include "port/queue.hpp"

namespace ipoib {

// The sends in flight on all of a worker's QPs of one transport. It bounds the buffers that they
// hold and the completions that they can cause, however many partitions and peers there are.
struct SendBudget {
  uint32_t total = 0;
  uint32_t spent = 0;
};

// A QP, and our own record of what it is sending: a reset may discard its completions.
class QueuePair : Pinned {
 public:
  QueuePair(hca::Owned<ibv_qp> qp, const ibv_qp_cap& granted, uint32_t depth, InterfaceId interface,
            SendBudget& budget);

  ibv_qp& verbs() const noexcept { return *qp_; }
  Qpn qpn() const noexcept { return qpn_; }
  InterfaceId interface() const noexcept { return interface_; }
  bool is_datagram() const noexcept { return is_datagram_; }
  uint32_t max_segments() const noexcept { return max_segments_; }
  uint32_t max_inline() const noexcept { return max_inline_; }

  // For the control core.
  uint64_t posted() const noexcept { return posted_.load(std::memory_order_acquire); }
  uint64_t completed() const noexcept { return completed_.load(std::memory_order_acquire); }
  bool has_failed() const noexcept { return failed_.load(std::memory_order_relaxed); }
  bool take_used() noexcept { return used_.exchange(false, std::memory_order_relaxed); }

  // Only while its worker is paused. After it, only reclaim() is left to do.
  void destroy_verbs() noexcept { qp_.reset(); }

  // The rest is for its worker.
  void mark_failed() noexcept { failed_.store(true, std::memory_order_relaxed); }
  void mark_used() noexcept { used_.store(true, std::memory_order_relaxed); }

  bool can_send() const noexcept { return sending.max_message != 0 && !has_failed(); }
  // How many more sends it may have. A QP holds no more of the budget than it leaves to the
  // others, so peers that have stalled cannot take it all.
  uint32_t room() const noexcept {
    const uint32_t left = budget_.total - std::min(budget_.spent, budget_.total);
    const uint32_t share = left > charged_ ? (left - charged_ + 1) / 2 : 0;
    return std::min(share, depth_ - uint32_t(posted() - completed()));
  }
  // Sends are numbered from 1, and the number is the work request's ID.
  void record(uint64_t number, rte_mbuf* packet) noexcept { in_flight_[number & mask_] = packet; }
  void record(uint64_t first_number, Burst packets) noexcept;
  // The next `count` recorded sends are now the HCA's.
  void commit(uint32_t count) noexcept;
  void on_completion(const ibv_wc& completion, Drops& drops) noexcept;
  // Once the QP is in RESET or destroyed: frees what it never completed.
  void reclaim(Drops& drops) noexcept;

  // `max_message` is 0 while it may not send.
  struct Sending {
    uint32_t qkey = 0;
    uint32_t max_message = 0;
  };
  Sending sending;
  // The interface's QPs on every worker, whose multicast comes back to this one.
  std::vector<Qpn> siblings;

 private:
  uint32_t cost(uint64_t first, uint32_t count) const noexcept;
  void release_through(uint64_t number) noexcept;

  hca::Owned<ibv_qp> qp_;
  Qpn qpn_;
  bool is_datagram_;
  SendBudget& budget_;
  std::vector<rte_mbuf*> in_flight_;
  uint32_t depth_;
  uint32_t mask_;
  uint32_t max_segments_;
  uint32_t max_inline_;
  uint32_t charged_ = 0;
  InterfaceId interface_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> used_{false};
  std::atomic<uint64_t> posted_{0};
  std::atomic<uint64_t> completed_{0};
};

}  // namespace ipoib
