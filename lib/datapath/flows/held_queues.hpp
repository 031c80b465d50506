#pragma once

#include <array>
#include <utility>

#include "datapath/flows/lease.hpp"

namespace ipoib::flows {

// One worker's packets that wait for Linux, in a queue for each lease. A queue is a circle, named
// by its last place, or by 0 if it is empty.
class HeldQueues : Pinned {
 public:
  static constexpr uint16_t capacity = 1024;

  HeldQueues() noexcept {
    for (uint16_t place = 1; place < capacity; ++place) places_[place].next = place + 1;
  }
  ~HeldQueues() {
    for (const Place& place : places_) rte_pktmbuf_free(place.packet);
  }

  bool is_full() const noexcept { return unused_ == 0; }
  void hold(Lease& lease, rte_mbuf* packet) noexcept {
    const uint16_t place = std::exchange(unused_, places_[unused_].next);
    places_[place] = {packet, place};
    append(lease.last_held, place);
  }
  void release(Lease& lease) noexcept { append(released_, std::exchange(lease.last_held, 0)); }

  // In the order in which each lease held them. Null after the last.
  rte_mbuf* take_released() noexcept {
    if (released_ == 0) return nullptr;
    const uint16_t first = places_[released_].next;
    places_[released_].next = places_[first].next;
    if (first == released_) released_ = 0;
    places_[first].next = std::exchange(unused_, first);
    return std::exchange(places_[first].packet, nullptr);
  }

 private:
  struct Place {
    rte_mbuf* packet = nullptr;
    uint16_t next = 0;
  };

  void append(uint16_t& queue, uint16_t other) noexcept {
    if (other == 0) return;
    if (queue != 0) std::swap(places_[queue].next, places_[other].next);
    queue = other;
  }

  std::array<Place, capacity + 1> places_;
  uint16_t unused_ = 1;
  uint16_t released_ = 0;
};

}  // namespace ipoib::flows
