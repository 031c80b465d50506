#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "datapath/arena.hpp"
#include "datapath/rcu.hpp"
#include "device/infiniband/ipoib_queue.hpp"
#include "device/infiniband/queue_pair.hpp"

namespace ipoib {

// The address handles of one HCA port, which workers find by slot. A handle that is replaced lives
// on until no worker can pick it up and every send that might use it has completed.
class AddressHandles : Pinned {
 public:
  static constexpr uint32_t capacity = (1 << NextHop::slot_bits) - 1;

  // Gives its slot back when it is destroyed. No published hop may name the slot by then.
  class Slot : Pinned {
   public:
    explicit Slot(AddressHandles& handles) : handles_(handles) {}
    ~Slot() { handles_.retire(std::move(handle_), index_); }

    // Throws Error, and then keeps the handle that it had.
    void set(const ibv_ah_attr& attributes);
    explicit operator bool() const { return handle_ != nullptr; }
    uint32_t index() const { return index_; }

   private:
    AddressHandles& handles_;
    hca::Owned<ibv_ah> handle_;
    uint32_t index_ = 0;
  };

  AddressHandles(hca::Hca& hca, Backend backend, Rcu& rcu)
      : hca_(hca), backend_(backend), rcu_(rcu) {}

  AddressTable table() const { return {table_.data(), local_routes_.data()}; }
  // The datagram QPs whose sends must be waited for.
  void watch(const QueuePair& pair) { fences_.emplace(&pair, 0); }
  void unwatch(const QueuePair& pair) { fences_.erase(&pair); }
  void collect();

 private:
  struct Retired {
    hca::Owned<ibv_ah> handle;
    uint32_t slot;  // 0 if the slot is still in use, with another handle
    uint64_t epoch;
  };

  void retire(hca::Owned<ibv_ah> handle, uint32_t slot);

  hca::Hca& hca_;
  Backend backend_;
  Rcu& rcu_;
  Arena<std::atomic<const void*>> table_{capacity};
  SparseArray<std::atomic<uint32_t>> local_routes_{capacity + 1};
  std::deque<Retired> retired_;
  // This many of retired_ have passed their RCU grace period. They wait only until each QP has
  // completed the send that fences_ gives for it.
  size_t fenced_ = 0;
  std::map<const QueuePair*, uint64_t> fences_;
};

}  // namespace ipoib
