#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "base/event_loop.hpp"
#include "infiniband/soft/spin_lock.hpp"

namespace ipoib::hca::soft {

// A descriptor that is readable while any reason is raised. Lower a reason before doing its work.
class Bell {
 public:
  enum Reason : uint8_t { port_events = 1, queue_events = 2, mads = 4, fabric_work = 8 };

  explicit Bell(bool has_descriptor) {
    if (has_descriptor) doorbell_.emplace();
  }

  std::vector<int> descriptors() const {
    return doorbell_ ? std::vector{doorbell_->fd()} : std::vector<int>{};
  }

  void raise(Reason reason) noexcept {
    if ((reasons_ & reason) != 0) return;
    const std::lock_guard hold(lock_);
    if (reasons_.fetch_or(reason) == 0 && doorbell_) doorbell_->ring();
  }

  // Whether it was raised.
  bool lower(Reason reason) noexcept {
    if ((reasons_ & reason) == 0) return false;
    const std::lock_guard hold(lock_);
    if (reasons_.fetch_and(~unsigned{reason}) == reason && doorbell_) doorbell_->clear();
    return true;
  }

 private:
  SpinLock lock_;
  std::atomic<unsigned> reasons_{0};
  std::optional<Doorbell> doorbell_;
};

}  // namespace ipoib::hca::soft
