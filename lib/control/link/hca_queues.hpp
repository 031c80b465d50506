#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "control/link/address_handles.hpp"
#include "control/link/hca_events.hpp"
#include "control/link/pools.hpp"
#include "control/link/qp_reaper.hpp"
#include "datapath/workers.hpp"
#include "device/infiniband/ipoib_queue.hpp"

namespace ipoib {

// What one worker's queue is made from.
struct QueueSupply {
  rte_mempool* pool = nullptr;
  rte_mempool* reserve = nullptr;  // may be null
  IpoibDepths depths;
};

// The workers' CQs, SRQs and QPs on one open HCA port. They can be changed while workers run.
// Pairs, remove_closed() and advance() wait for no stuck worker. All else that changes them does.
class HcaQueues : Pinned {
 public:
  // A QP in its worker's QP table. Destroying this leaves the QP to advance(). Until then, or until
  // remove_closed(), an RC QP still delivers packets.
  class Pair : Pinned {
   public:
    // Throws Error.
    Pair(HcaQueues& queues, size_t worker, InterfaceId interface, ibv_qp_type type);
    ~Pair();

    QueuePair* operator->() const { return pair_.get(); }
    QueuePair& operator*() const { return *pair_; }
    size_t worker() const { return worker_; }
    // How many times that worker has polled its queues.
    uint64_t worker_turns() const { return queues_.workers_[worker_].turns(); }
    // Whether that worker has yet to make a change that was asked for.
    bool is_late() const { return queues_.workers_.is_late(worker_); }
    void allow_sending(QueuePair::Sending sending);
    void set_siblings(std::vector<Qpn> siblings);
    // To RESET, keeping its QPN and its groups. Call it until it returns true. Throws Error.
    bool reset(Instant now);

   private:
    QpReaper& reaper() const { return queues_.members_[worker_]->reaper; }

    HcaQueues& queues_;
    size_t worker_;
    std::unique_ptr<QueuePair> pair_;
    std::optional<QpReaper::Reset> reset_;
  };

  // A supply for each worker. Throws Error.
  HcaQueues(Workers& workers, Pools& pools, Rcu& rcu, const InfinibandDriver& driver, hca::Hca& hca,
            std::vector<QueueSupply> supplies, QueueStyle style);

  const QueueStyle& style() const { return style_; }
  IpoibQueue::Setup setup_for(size_t worker) const;
  std::unique_ptr<IpoibQueue> make_queue(IpoibQueue::Setup setup) const {
    return driver_.make_queue(hca_, std::move(setup));
  }
  size_t size() const { return members_.size(); }
  // Null between close() and open().
  IpoibQueue* queue(size_t worker) const {
    return members_[worker] ? members_[worker]->queue.get() : nullptr;
  }
  size_t stand_in_for(size_t worker) const { return workers_.stand_in_for(worker); }
  AddressHandles& address_handles() { return handles_; }

  // Creates the SRQs and CQs for RC, once. The lease must outlive this.
  void enable_connections(const Pools::Lease& lease);

  // A worker's CQs and SRQs can be made anew, once its Pairs are gone.
  void close(size_t worker) { members_[worker].reset(); }
  void open(size_t worker);

  std::optional<hca::Event> next_event() { return events_.next(); }
  // After this, no destroyed Pair sends or delivers a packet, unless its worker is late.
  void remove_closed();
  // Destroys some of the closed QPs, and the address handles that no send uses any more.
  void advance(Instant now);

 private:
  struct Member {
    Member(HcaQueues& owner, size_t index);
    ~Member();

    Workers& workers;
    size_t worker;
    std::unique_ptr<IpoibQueue> queue;
    QpReaper reaper;
    size_t pairs = 0;  // that exist
  };

  void register_pools();
  void add_connected_ring(size_t worker);

  Workers& workers_;
  const Pools& pools_;
  InfinibandDriver driver_;
  hca::Hca& hca_;
  std::vector<QueueSupply> supplies_;
  QueueStyle style_;
  const Pools::Lease* connected_lease_ = nullptr;
  RegisteredMemory memory_;
  AddressHandles handles_;
  HcaEvents events_;
  std::vector<std::unique_ptr<Member>> members_;
  Pools::Watch pool_watch_;
};

}  // namespace ipoib
