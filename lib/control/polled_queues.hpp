#pragma once

#include <vector>

#include "control/link/interface.hpp"
#include "control/link/pools.hpp"
#include "datapath/workers.hpp"

namespace ipoib {

// Each worker's mempool and drop counters, for a port that holds this lease.
std::vector<QueueContext> contexts_for(const Workers& workers, const Pools::Lease& lease);

// Has the workers poll the queues of an Ethernet or host port for as long as it lives.
class PolledQueues final : Pinned, public Outlets {
 public:
  // Queue i belongs to worker (first_worker + i) % workers.
  PolledQueues(Workers& workers, std::vector<Queue*> queues, unsigned first_worker, bool is_host);
  ~PolledQueues();

  Outlet outlet_for(size_t worker) const noexcept override;

 private:
  size_t index_for(size_t worker) const noexcept;

  Workers& workers_;
  std::vector<Queue*> queues_;
  unsigned first_worker_;
};

template <typename Port>
std::vector<Queue*> queues_of(Port& port) {
  std::vector<Queue*> queues;
  queues.reserve(port.queue_count());
  for (unsigned i = 0; i < port.queue_count(); ++i) queues.push_back(&port.queue(i));
  return queues;
}

}  // namespace ipoib
