#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <vector>

#include "base/time.hpp"
#include "datapath/egress.hpp"
#include "datapath/forwarder.hpp"
#include "datapath/punt_rings.hpp"
#include "datapath/tables.hpp"

namespace ipoib {

// Receives, forwards and sends, each packet to completion. Only its own thread touches its state:
// the control core has it run changes between two turns.
class Worker : Pinned {
 public:
  using Task = std::function<void(Worker&)>;

  Worker(unsigned index, Tables& tables, std::span<const HandoffRing> handoff_rings,
         ControlBell& bell);

  // Polls every queue once. Returns whether there was anything to do.
  bool turn() noexcept;

  // For the control core. The task must neither throw nor allocate, and must live until it is done.
  void assign(const Task& task) noexcept { task_.store(&task, std::memory_order_release); }
  bool is_done() const noexcept { return task_.load(std::memory_order_acquire) == nullptr; }
  PuntRings& rings() noexcept { return rings_; }
  unsigned index() const noexcept { return index_; }
  uint64_t turns() const noexcept { return turns_.value(); }
  uint64_t bursts() const noexcept { return bursts_.value(); }
  uint64_t packets() const noexcept { return packets_.value(); }

  // For tasks, apart from reading their counters.
  Drops& drops() noexcept { return drops_; }
  Egress& egress() noexcept { return egress_; }
  Forwarder& forwarder() noexcept { return forwarder_; }
  void poll(Queue& queue, bool is_host) noexcept { sources_.push_back({&queue, is_host}); }
  void stop_polling(const Queue& queue) noexcept;
  // Frees the packets that are on their way to or from it. Nothing else may be running.
  void discard_queued() noexcept;

 private:
  struct Source {
    Queue* queue;
    bool is_host;
  };

  unsigned serve_injections() noexcept;

  unsigned index_;
  Rcu& rcu_;
  ControlBell& bell_;
  uint64_t reported_epoch_ = 0;
  std::vector<Source> sources_;
  Counter turns_;
  Counter bursts_;
  Counter packets_;
  Drops drops_;
  alignas(64) std::atomic<const Task*> task_{nullptr};
  PacketBurst burst_;
  PuntRings rings_;
  Egress egress_;
  Forwarder forwarder_;
};

}  // namespace ipoib
