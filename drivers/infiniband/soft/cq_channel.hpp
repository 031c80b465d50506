#pragma once

#include <infiniband/verbs.h>

#include "base/event_loop.hpp"

namespace ipoib::hca::soft {

// The completion channel of one CQ, under that CQ's lock.
class CqChannel : public ibv_comp_channel {
 public:
  CqChannel() : ibv_comp_channel{} { fd = doorbell_.fd(); }

  // The sequence number that a request to arm must have, as on a ConnectX.
  uint32_t sequence() const noexcept { return fired_ & 3; }
  void arm() noexcept { is_armed_ = true; }
  void fire() noexcept {
    if (!std::exchange(is_armed_, false)) return;
    ++fired_;
    doorbell_.ring();
  }
  bool take() noexcept {
    if (taken_ == fired_) return false;
    if (++taken_ == fired_) doorbell_.clear();
    return true;
  }

 private:
  Doorbell doorbell_;
  bool is_armed_ = false;
  uint32_t fired_ = 0;
  uint32_t taken_ = 0;
};

}  // namespace ipoib::hca::soft
