#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "device/interface_id.hpp"

namespace ipoib {

// Keeps one interface from filling a ring, by a dynamic threshold as in a switch's shared buffer:
// each may hold a multiple of what is still free. One flood then takes 7/8 of the ring, and several
// converge on equal parts. Only the ring's producer uses it.
template <typename Ring>
class RingQuota {
 public:
  explicit RingQuota(const Ring& ring) : ring_(ring) {}

  // `limit` is how much of the ring all interfaces together may fill.
  bool allows(InterfaceId interface, uint32_t limit = Ring::capacity()) noexcept {
    const uint32_t queued = forget_consumed();
    return held_[interface] < held_per_free * (limit - std::min(limit, queued));
  }
  // Just before each push.
  void charge(InterfaceId interface) noexcept {
    forget_consumed();
    owners_[pushed_++ % owners_.size()] = interface;
    ++held_[interface];
  }

 private:
  static constexpr uint32_t held_per_free = 7;

  // Returns how many entries are left.
  uint32_t forget_consumed() noexcept {
    const uint32_t queued = ring_.size();
    while (pushed_ - consumed_ > queued) --held_[owners_[consumed_++ % owners_.size()]];
    return queued;
  }

  const Ring& ring_;
  uint32_t pushed_ = 0;
  uint32_t consumed_ = 0;
  std::array<InterfaceId, Ring::capacity()> owners_{};
  std::array<uint16_t, max_interfaces> held_{};
};

}  // namespace ipoib
