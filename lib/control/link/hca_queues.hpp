#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <set>
#include "control/link/address_handles.hpp"
#include "control/link/pools.hpp"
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
class HcaQueues : Pinned {
 public:
  // A QP that is in its worker's QP table for as long as this lives.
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
    void allow_sending(QueuePair::Sending sending);
    void stop_sending() { allow_sending({}); }
    void set_siblings(std::vector<Qpn> siblings);
    // To RESET, keeping its QPN and its groups. Throws Error.
    void reset();

   private:
    void flush_and_pause();
    void resume(bool keep);

    HcaQueues& queues_;
    size_t worker_;
    std::unique_ptr<QueuePair> pair_;
  };

  // A supply for each worker. Throws Error.
  HcaQueues(Workers& workers, const Pools& pools, Rcu& rcu, const InfinibandDriver& driver,
            hca::Hca& hca, std::vector<QueueSupply> supplies, QueueStyle style);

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
  AddressHandles& address_handles() { return handles_; }

  // Registers the memory of the pools that a reload has added.
  void register_new_pools();
  // Creates the SRQs and CQs for RC, once. The lease must outlive this.
  void enable_connections(const Pools::Lease& lease);

  // A worker's CQs and SRQs can be made anew, once its Pairs are gone.
  void close(size_t worker) { members_[worker].reset(); }
  void open(size_t worker);

  std::optional<hca::Event> next_event();

 private:
  struct Member {
    Member(HcaQueues& owner, size_t index);
    ~Member();

    Workers& workers;
    size_t worker;
    std::unique_ptr<IpoibQueue> queue;
  };

  void add_connected_ring(size_t worker);
  void await_last_receive(Qpn qpn);
  void read_events();

  Workers& workers_;
  const Pools& pools_;
  InfinibandDriver driver_;
  hca::Hca& hca_;
  std::vector<QueueSupply> supplies_;
  QueueStyle style_;
  const Pools::Lease* connected_lease_ = nullptr;
  RegisteredMemory memory_;
  AddressHandles handles_;
  std::vector<std::unique_ptr<Member>> members_;
  std::deque<hca::Event> events_;
  std::set<Qpn> done_receiving_;
};

}  // namespace ipoib
