#include "control/polled_queues.hpp"

namespace ipoib {

std::vector<QueueContext> contexts_for(const Workers& workers, const Pools::Lease& lease) {
  std::vector<QueueContext> contexts;
  contexts.reserve(workers.size());
  for (size_t i = 0; i < workers.size(); ++i) {
    contexts.push_back({lease.pool_of(i), &workers[i].drops(), lease.is_of_only_pool()});
  }
  return contexts;
}

PolledQueues::PolledQueues(Workers& workers, std::vector<Queue*> queues, unsigned first_worker,
                           bool is_host)
    : workers_(workers), queues_(std::move(queues)), first_worker_(first_worker) {
  workers_.run_on_all([&](Worker& worker) {
    const size_t index = index_for(worker.index());
    if (index < queues_.size()) worker.poll(*queues_[index], is_host);
  });
}

PolledQueues::~PolledQueues() {
  workers_.run_on_all([this](Worker& worker) {
    for (const Queue* queue : queues_) worker.stop_polling(*queue);
  });
}

size_t PolledQueues::index_for(size_t worker) const noexcept {
  return (worker + workers_.size() - first_worker_) % workers_.size();
}

Outlet PolledQueues::outlet_for(size_t worker) const noexcept {
  const size_t index = index_for(worker) % queues_.size();
  return {queues_[index], uint16_t((first_worker_ + index) % workers_.size())};
}

}  // namespace ipoib
