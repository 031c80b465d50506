#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "infiniband/soft/packet.hpp"
#include "infiniband/soft/spin_lock.hpp"
#include "infiniband/soft/types.hpp"

namespace ipoib::hca::soft {

// Packets on their way from any worker to the control thread, in bounded memory.
class FrameQueue {
 public:
  struct Label {
    Envelope envelope;
    HostIndex host = 0;
    uint32_t length = 0;
  };

  explicit FrameQueue(size_t capacity)
      : capacity_(capacity),
        filling_(std::make_unique_for_overwrite<uint8_t[]>(capacity)),
        draining_(std::make_unique_for_overwrite<uint8_t[]>(capacity)) {}

  bool push(const Envelope& envelope, HostIndex host, const Message& message) noexcept {
    const size_t size = sizeof(Label) + message.length;
    if (size > capacity_ - used_) return false;
    const std::lock_guard hold(lock_);
    const size_t used = used_;
    if (size > capacity_ - used) return false;
    store(&filling_[used], Label{envelope, host, message.length});
    message.copy_to({filling_.get() + used + sizeof(Label), message.length});
    used_ = used + size;
    return true;
  }

  void drain(auto&& visit) {
    if (used_ == 0) return;
    const size_t used = turn_over();
    for (size_t offset = 0; offset < used;) {
      const auto label = load<Label>(&draining_[offset]);
      visit(label, Bytes(draining_.get() + offset + sizeof label, label.length));
      offset += sizeof label + label.length;
    }
  }

 private:
  size_t turn_over() noexcept {
    const std::lock_guard hold(lock_);
    filling_.swap(draining_);
    return used_.exchange(0);
  }

  size_t capacity_;
  SpinLock lock_;
  std::atomic<size_t> used_{0};
  std::unique_ptr<uint8_t[]> filling_;
  std::unique_ptr<uint8_t[]> draining_;
};

}  // namespace ipoib::hca::soft
