#pragma once

#include <vector>

#include "base/error.hpp"
#include "device/queue.hpp"

namespace ipoib {

// The context of the worker that owns each of a port's queues.
inline std::vector<QueueContext> queue_owners(std::span<const QueueContext> workers,
                                              unsigned first_worker, unsigned queues) {
  if (workers.size() < queues) {
    throw Error("a port with {} queues was started with {} workers", queues, workers.size());
  }
  std::vector<QueueContext> owners;
  owners.reserve(queues);
  for (size_t i = 0; i < queues; ++i)
    owners.push_back(workers[(first_worker + i) % workers.size()]);
  return owners;
}

}  // namespace ipoib
