#include "datapath/worker.hpp"

namespace ipoib {

Worker::Worker(unsigned index, Tables& tables, std::span<const HandoffRing> handoff_rings,
               ControlBell& bell)
    : index_(index),
      rcu_(tables.rcu),
      bell_(bell),
      egress_(index, handoff_rings, drops_),
      forwarder_(tables, egress_, rings_, drops_) {
  sources_.reserve(exit_count);
}

bool Worker::turn() noexcept {
  // Read before the mail, so that all that was sent earlier is dealt with first.
  const uint64_t epoch = rcu_.current();
  const Task* task = task_.load(std::memory_order_acquire);
  unsigned handled = serve_injections() + egress_.serve_handoffs();

  bool is_behind = false;
  for (const Source& source : sources_) {
    source.queue->receive(burst_);
    const unsigned count = burst_.count;
    if (count == 0) continue;
    source.is_host ? forwarder_.from_host(burst_) : forwarder_.from_link(burst_);
    is_behind |= !source.is_host && count >= burst_size;
    bursts_.add();
    packets_.add(count);
    handled += count;
  }
  egress_.flush();
  forwarder_.policer().set_behind(is_behind);

  if (forwarder_.take_punted()) bell_.ring();
  if (epoch != reported_epoch_) rcu_.report(index_, reported_epoch_ = epoch);
  if (task != nullptr) [[unlikely]] {
    (*task)(*this);
    task_.store(nullptr, std::memory_order_release);
  }
  turns_.add();
  return handled != 0 || task != nullptr;
}

unsigned Worker::serve_injections() noexcept {
  auto& ring = rings_.injections;
  unsigned count = 0;
  for (; count < ring.capacity() && ring.front() != nullptr; ++count) {
    forwarder_.from_control(*ring.front());
    ring.pop();
  }
  return count;
}

void Worker::stop_polling(const Queue& queue) noexcept {
  std::erase_if(sources_, [&](const Source& source) { return source.queue == &queue; });
}

void Worker::discard_queued() noexcept {
  const auto discard = [this](auto& ring) {
    for (; ring.front() != nullptr; ring.pop()) drops_.drop(ring.front()->packet, Drop::shutdown);
  };
  discard(rings_.injections);
  discard(rings_.waiting_packets);
  egress_.discard_handoffs();
}

}  // namespace ipoib
