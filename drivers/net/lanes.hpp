#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "datapath/crew.hpp"
#include "net/receiver.hpp"
#include "net/transmitter.hpp"

namespace ipoib::net {

// RX queue i and TX queue i, which share one QP but not always one lcore.
struct Lane {
  explicit Lane(Station& station) : rx(station), tx(station) {}

  alignas(64) Receiver rx;
  alignas(64) Transmitter tx;
};

// A port's lanes, each of which stands in for one of the engine's workers. They last until the port
// closes, so a burst call that strays past a stop finds nothing to do rather than freed memory.
class Lanes final : public Crew::Application {
 public:
  static constexpr uint16_t capacity = 64;

  explicit Lanes(Station& station) : station_(station) {}

  void grow_to(size_t count) {
    for (; size_ < count; ++size_) lanes_.at(size_) = std::make_unique<Lane>(station_);
  }
  size_t size() const { return size_; }
  Lane& operator[](size_t index) const { return *lanes_[index]; }

  void run_on(Worker& worker, const Worker::Task& task) override {
    Lane& lane = (*this)[worker.index()];
    const std::lock_guard receiving(lane.rx.gate);
    const std::lock_guard sending(lane.tx.gate);
    lane.tx.take_turn();
    lane.rx.take_turn();
    task(worker);
  }
  void set_queue(size_t worker, Queue* queue) noexcept override {
    (*this)[worker].rx.set_queue(static_cast<IpoibQueue*>(queue));
    (*this)[worker].tx.set_queue(static_cast<IpoibQueue*>(queue));
  }
  uint64_t turns(size_t worker) const noexcept override { return (*this)[worker].tx.turns.value(); }

 private:
  Station& station_;
  size_t size_ = 0;
  std::array<std::unique_ptr<Lane>, capacity> lanes_;
};

}  // namespace ipoib::net
