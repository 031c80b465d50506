#pragma once

#include <array>
#include <atomic>

#include "base/spsc_ring.hpp"
#include "port/queue.hpp"
#include "wire/infiniband.hpp"

namespace ipoib {

struct Sighting {
  IpAddress source;
  Lid lid{};
  InterfaceId interface = 0;
};

// Samples who sends from which LID, so that the control core notices a peer whose LID has changed.
// A worker reports each LID once, and again after the control core has forgotten it.
class Sightings {
 public:
  static constexpr unsigned slices = 128;

  bool is_new(uint16_t lid) const noexcept {
    return (seen_[lid / 64].load(std::memory_order_relaxed) >> (lid % 64) & 1) == 0;
  }
  void report(const Sighting& sighting) noexcept {
    if (!ring_.try_push(sighting)) return;
    const auto lid = uint16_t(sighting.lid);
    // Racing with forget() costs at most one report.
    std::atomic<uint64_t>& word = seen_[lid / 64];
    word.store(word.load(std::memory_order_relaxed) | uint64_t{1} << (lid % 64),
               std::memory_order_relaxed);
  }

  // For the control core.
  void forget(unsigned slice) noexcept {
    constexpr unsigned words = lids / 64 / slices;
    for (unsigned i = 0; i < words; ++i) {
      seen_[slice * words + i].store(0, std::memory_order_relaxed);
    }
  }
  void drain(const auto& handle) {
    for (unsigned left = ring_.capacity(); left > 0 && ring_.front() != nullptr; --left) {
      handle(*ring_.front());
      ring_.pop();
    }
  }

 private:
  static constexpr unsigned lids = 0x10000;

  std::array<std::atomic<uint64_t>, lids / 64> seen_{};
  SpscRing<Sighting, 1024> ring_;
};

}  // namespace ipoib
