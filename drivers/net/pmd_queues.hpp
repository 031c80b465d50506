#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "datapath/workers.hpp"
#include "net/receiver.hpp"
#include "net/transmitter.hpp"

namespace ipoib::net {

// RX queue i and TX queue i, which share one QP but not always one lcore.
struct PmdQueue {
  explicit PmdQueue(PortShared& shared) : rx(shared), tx(shared) {}

  alignas(64) Receiver rx;
  alignas(64) Transmitter tx;
};

// A port's queues, each of which stands in for one of the engine's workers. They last until the
// port closes, so a burst call that strays past a stop finds nothing to do rather than freed
// memory.
class PmdQueues final : public Workers::Application {
 public:
  static constexpr uint16_t capacity = 64;

  explicit PmdQueues(PortShared& shared) : shared_(shared) {}

  void grow_to(size_t count) {
    for (; size_ < count; ++size_) queues_.at(size_) = std::make_unique<PmdQueue>(shared_);
  }
  size_t size() const { return size_; }
  PmdQueue& operator[](size_t index) const { return *queues_[index]; }

  void run_on(Worker& worker, const Worker::Task& task) override {
    PmdQueue& queue = (*this)[worker.index()];
    const std::lock_guard receiving(queue.rx.gate);
    const std::lock_guard sending(queue.tx.gate);
    queue.tx.take_turn();
    queue.rx.take_turn();
    task(worker);
  }
  void set_queue(size_t worker, Queue* queue) noexcept override {
    (*this)[worker].rx.set_queue(static_cast<RdmaQueue*>(queue));
    (*this)[worker].tx.set_queue(static_cast<RdmaQueue*>(queue));
  }

 private:
  PortShared& shared_;
  size_t size_ = 0;
  std::array<std::unique_ptr<PmdQueue>, capacity> queues_;
};

}  // namespace ipoib::net
