#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "device/infiniband/hca.hpp"
#include "device/infiniband/recycler.hpp"
#include "device/queue.hpp"

namespace ipoib {

// The sends in flight on all of a worker's QPs of one transport. It bounds the buffers that they
// hold and the completions that they can cause, however many partitions and peers there are.
struct SendBudget {
  uint32_t total = 0;
  uint32_t spent = 0;
};

// A QP, and our own record of what it is sending: a reset may discard its completions.
class alignas(64) QueuePair : Pinned {
 public:
  // `granted.max_send_wr` is the most sends that it may have.
  QueuePair(hca::Owned<ibv_qp> qp, const ibv_qp_cap& granted, InterfaceId interface,
            SendBudget& budget);
  virtual ~QueuePair() = default;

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

  // Only once its worker cannot find it. After this, only reclaim() is left to do.
  void destroy_verbs() noexcept { qp_.reset(); }

  // The rest is for its worker.
  void mark_failed() noexcept { failed_.store(true, std::memory_order_relaxed); }
  void mark_used() noexcept { used_.store(true, std::memory_order_relaxed); }

  bool can_send() const noexcept { return sending.max_message != 0 && !has_failed(); }
  uint32_t pending() const noexcept { return posted() - completed(); }
  // How many more sends it may have. A QP holds no more of the budget than it leaves to the
  // others, so peers that have stalled cannot take it all.
  uint32_t room() const noexcept {
    const int32_t share = (int32_t(budget_.total - budget_.spent - charged_) + 1) / 2;
    return std::min<uint32_t>(std::max(share, 0), depth_ - pending());
  }

  void prefetch_record(uint64_t send) const noexcept {
    __builtin_prefetch(&in_flight_[send & mask_]);
  }
  // Notes the packets of the next sends.
  void record(const PacketBurst& burst, PacketMask chosen) noexcept {
    rte_mbuf** const packets = in_flight_.get();
    const size_t mask = mask_;
    size_t next = posted() & mask;
    if (chosen == first_packets(burst_capacity) && next + burst_capacity <= mask + 1) {
      return store(&packets[next], burst.mbufs);
    }
    for (const size_t i : Indices{chosen}) packets[next++ & mask] = burst.mbufs[i];
  }

  // The next `count` recorded sends have been posted. `pool` is null unless all are plain.
  void commit(uint32_t count, rte_mempool* pool) noexcept {
    const uint64_t first = posted();
    if (pool != pool_ || pool == nullptr) [[unlikely]] {
      unplain_until_ = pool != nullptr ? first : first + count;
      pool_ = pool;
    }
    charge(cost(first, count));
    posted_.store(first + count, std::memory_order_release);
  }

  // Frees the oldest sends.
  void release(uint32_t count, Recycler& recycler) noexcept {
    const uint64_t first = completed();
    charge(-cost(first, count));
    if (first < unplain_until_ || count > Recycler::capacity) [[unlikely]] {
      free_slowly(first, count);
    } else {
      rte_mbuf** const to = recycler.room_for(pool_, count);
      const size_t start = first & mask_;
      if (count == 1) {
        *to = in_flight_[start];
      } else {
        const size_t before_wrap = std::min<size_t>(count, mask_ + 1 - start);
        std::copy_n(&in_flight_[start], before_wrap, to);
        std::copy_n(in_flight_.get(), count - before_wrap, to + before_wrap);
      }
    }
    completed_.store(first + count, std::memory_order_release);
  }

  // Once the QP is in RESET or destroyed: frees what it never completed.
  void reclaim(Drops& drops, Recycler& recycler) noexcept;

  // `max_message` is 0 while it may not send.
  struct Sending {
    uint32_t qkey = 0;
    uint32_t max_message = 0;
  };
  // The interface's QPs on every worker, to recognise our own looped-back multicast.
  std::vector<Qpn> siblings;

 private:
  // A message on a connection may hold 16 buffers, a datagram seldom more than one.
  uint32_t cost(uint64_t first, uint32_t count) const noexcept {
    return first >= unplain_until_ || is_datagram_ ? count : buffers_in(first, count);
  }
  void charge(uint32_t buffers) noexcept {
    charged_ += buffers;
    budget_.spent += buffers;
  }
  uint32_t buffers_in(uint64_t first, uint32_t count) const noexcept;
  void free_slowly(uint64_t first, uint32_t count) noexcept;

  hca::Owned<ibv_qp> qp_;
  Qpn qpn_;
  uint32_t max_segments_;

  // The fields below are those that each send touches.
 public:
  alignas(64) Sending sending;

 private:
  SendBudget& budget_;
  std::unique_ptr<rte_mbuf*[]> in_flight_;
  std::atomic<uint64_t> posted_{0};
  std::atomic<uint64_t> completed_{0};
  // Sends are numbered from 0. From this one on, all are plain buffers of this pool.
  uint64_t unplain_until_ = 0;
  rte_mempool* pool_ = nullptr;
  uint32_t charged_ = 0;
  uint16_t depth_;
  uint16_t mask_;
  uint16_t max_inline_;
  InterfaceId interface_;
  bool is_datagram_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> used_{false};
};

}  // namespace ipoib
